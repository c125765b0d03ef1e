# With kustomize-fn on PATH:
#
#   kustomize build --enable-alpha-plugins --enable-exec examples/kustomize
#
# Without --enable-exec, kustomize skips the function and says nothing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [app.yaml]
generators: [storage.yaml]    # the driver, its namespace and its classes
transformers: [storage.yaml]  # gives the claim its class and autoresizer settings
validators: [storage.yaml]    # try replicas: 2 in app.yaml
