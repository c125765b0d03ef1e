# With kustomize-fn on PATH:
#
#   kustomize build --enable-alpha-plugins --enable-exec examples/kustomize
#
# Without --enable-exec, kustomize skips the function and says nothing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [app.yaml]
# Makes the driver, its namespace and its classes.
generators: [storage.yaml]
# Gives the claim its class, and then validates: try replicas: 2 in app.yaml.
transformers: [storage.yaml]
