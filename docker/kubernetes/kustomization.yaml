# kubectl apply --kustomize docker/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: harmony-gateway
resources: [namespace.yaml, gateway.yaml, engine.yaml]

images:
  # Where you pushed the image of docker/Dockerfile.
  - {name: harmony-gateway, newName: registry.example.com/harmony-gateway, newTag: 0.1.0}

secretGenerator:
  # Its name gets a hash, so a change rolls the gateways.
  - name: gateway
    envs: [secrets.env]
  # This one keeps its name, so a change reaches the running pods, which reload it.
  - name: gateway-config
    options: {disableNameSuffixHash: true}
    # For a config file of your own, replace this line with `files: [gateway.toml]`.
    literals: [gateway.toml=]
