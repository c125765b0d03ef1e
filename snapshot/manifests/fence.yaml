apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: restores.kubepve.dev
  labels:
    app.kubernetes.io/part-of: kubepve
  annotations:
    kubepve.dev/format: "1"
spec:
  group: kubepve.dev
  scope: Namespaced
  names: {kind: Restore, listKind: RestoreList, plural: restores, singular: restore}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Operation, type: string, jsonPath: .spec.operation}
        - {name: Snapshot, type: string, jsonPath: .spec.snapshot}
        - {name: Phase, type: string, jsonPath: .spec.phase}
        - {name: Fence, type: string, jsonPath: '.metadata.labels.kubepve\.dev/fence'}
        - {name: Holder, type: string, jsonPath: .spec.holder}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            The journal of an unfinished restore of the claim that has the same name.
            kubectl pve writes it and removes it; creating one starts nothing.
          required: [spec]
          properties:
            spec:
              type: object
              # An older resource type must not strip what a newer program records.
              x-kubernetes-preserve-unknown-fields: true
              required: [format]
              properties:
                format: {type: integer, minimum: 1, description: The version of the journal's format.}
                operation: {type: string, description: Restore or Quiesce.}
                snapshot: {type: string, description: The snapshot that is restored or taken.}
                phase: {type: string, description: How far the operation has come.}
                holder: {type: string, description: Who ran the operation last.}
                epoch: {type: integer, description: Raised by each run. The host refuses lower ones.}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: restore-fence.kubepve.dev
  labels:
    app.kubernetes.io/part-of: kubepve
  annotations:
    kubepve.dev/format: "1"
spec:
  # With Fail, removing the resource type would deny every pod in the cluster.
  failurePolicy: Ignore
  paramKind: {apiVersion: kubepve.dev/v1alpha1, kind: Restore}
  # Server-side apply compares this as a whole. Without the server's defaults
  # spelled out, a second tool that applies the same policy gets a conflict.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: "*"}
      - {apiGroups: [kubepve.dev], apiVersions: [v1alpha1], operations: [UPDATE], resources: [restores], scope: "*"}
  variables:
    - {name: subject, expression: dyn(object)}
  validations:
    - expression: >-
        request.resource.resource != 'pods' || !has(variables.subject.spec.volumes) ||
        !variables.subject.spec.volumes.exists(v, has(v.persistentVolumeClaim) &&
        v.persistentVolumeClaim.claimName == params.metadata.name)
      messageExpression: >-
        'kubectl pve has fenced off claim ' + params.metadata.name +
        ' while it works on the volume; see: kubectl get restores.kubepve.dev'
      reason: Forbidden
    # Shows that the fence is live to someone who may not create pods.
    - expression: >-
        request.resource.resource != 'restores' || !request.dryRun ||
        variables.subject.metadata.uid != params.metadata.uid ||
        !has(variables.subject.metadata.annotations) ||
        !('kubepve.dev/probe' in variables.subject.metadata.annotations)
      message: the restore fence is live
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: restore-fence.kubepve.dev
  labels:
    app.kubernetes.io/part-of: kubepve
  annotations:
    kubepve.dev/format: "1"
spec:
  policyName: restore-fence.kubepve.dev
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchLabels: {kubepve.dev/fence: "true"}
