# What other projects accept in the spec of their kinds, listed from the resource
# definitions that they published in July and August 2026. Only the parts near
# what the function writes are here.
#
# A field is a type, a choice of words, or a list or mapping of further fields.
# A name that ends in ! is required.
- apiVersion: source.toolkit.fluxcd.io/v1
  kind: HelmRepository
  spec: {url!: url, type: default|oci, interval: duration, timeout: duration, insecure: boolean, secretRef: {name!: string}}

- apiVersion: helm.toolkit.fluxcd.io/v2
  kind: HelmRelease
  spec:
    interval!: duration
    timeout: duration
    releaseName: string
    targetNamespace: string
    storageNamespace: string
    values: anything
    chart:
      spec!:
        chart!: string
        version: string
        sourceRef!: {kind!: HelmRepository|GitRepository|Bucket, name!: string, namespace: string}
    install:
      crds: Skip|Create|CreateReplace
      createNamespace: boolean
      remediation: {retries: integer, remediateLastFailure: boolean}
    upgrade:
      crds: Skip|Create|CreateReplace
      remediation: {retries: integer, remediateLastFailure: boolean, strategy: rollback|uninstall}

- apiVersion: argoproj.io/v1alpha1
  kind: Application
  spec:
    project!: string
    destination!: {server: string, name: string, namespace: string}
    source:
      repoURL!: string
      chart: string
      targetRevision: string
      helm: {releaseName: string, values: string, valuesObject: anything}
    syncPolicy:
      automated: {prune: boolean, selfHeal: boolean}
      syncOptions: [string]

- apiVersion: external-secrets.io/v1
  kind: ExternalSecret
  spec:
    refreshInterval: string
    secretStoreRef: {name: string, kind: SecretStore|ClusterSecretStore}
    target: {name: string, creationPolicy: Owner|Orphan|Merge|None, deletionPolicy: Delete|Merge|Retain}
    data:
      - secretKey!: string
        remoteRef!: {key!: string, property: string, version: string}

- apiVersion: talos.dev/v1alpha1
  kind: ServiceAccount
  spec: {roles: [string]}
