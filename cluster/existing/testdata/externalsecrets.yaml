# The fields of an ExternalSecret that are used, so that the API server refuses any other.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: externalsecrets.external-secrets.io}
spec:
  group: external-secrets.io
  scope: Namespaced
  names: {kind: ExternalSecret, plural: externalsecrets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                refreshInterval: {type: string}
                secretStoreRef:
                  type: object
                  properties: {name: {type: string}, kind: {type: string}}
                target:
                  type: object
                  properties: {name: {type: string}, creationPolicy: {type: string}, deletionPolicy: {type: string}}
                data:
                  type: array
                  items:
                    type: object
                    properties:
                      secretKey: {type: string}
                      remoteRef:
                        type: object
                        properties: {key: {type: string}, property: {type: string}}
