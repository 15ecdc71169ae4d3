apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: engine
spec:
  replicas: 2
  serviceName: engine
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: engine}
  template:
    metadata:
      labels: {app: engine}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          command: [vllm, serve]
          args: [openai/gpt-oss-20b, --host, 0.0.0.0, --port, "8000", --enable-prompt-tokens-details, --enable-scale-out]
          env:
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            # With auto, vLLM falls back to its Python front end for flags that the Rust one lacks.
            - {name: VLLM_USE_RUST_FRONTEND, value: auto}
          ports: [{name: http, containerPort: 8000}]
          # The first start downloads the weights.
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: cache, mountPath: /root/.cache/huggingface, subPath: weights}
            - {name: cache, mountPath: /root/.cache/vllm, subPath: kernels}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: engine
spec:
  clusterIP: None
  # The gateway checks each engine itself.
  publishNotReadyAddresses: true
  selector: {app: engine}
  ports: [{name: http, port: 8000, targetPort: http}]
---
# The engines have no key.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: engine
spec:
  podSelector:
    matchLabels: {app: engine}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: gateway}}}]
      ports: [{port: http}]
