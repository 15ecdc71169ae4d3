apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      # A Service named harmony-gateway would add HARMONY_GATEWAY_ variables, which stop the start.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The preStop sleep, the drain, and 5 s to exit.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: gateway}
      containers:
        - name: gateway
          image: harmony-gateway
          ports: [{name: http, containerPort: 8800}]
          envFrom: [{secretRef: {name: gateway}}]
          env:
            # The Service is headless, so its name has an address for each pod, and each is an engine.
            - {name: HARMONY_GATEWAY_BACKEND, value: "http://engine:8000"}
            - {name: HARMONY_GATEWAY_DRAIN_SECONDS, value: "60"}
            - {name: HARMONY_GATEWAY_CONFIG, value: /etc/harmony-gateway/gateway.toml}
            # Named here so that a pod without it fails, and does not fall back to SQLite.
            - name: HARMONY_GATEWAY_STORE
              valueFrom:
                secretKeyRef: {name: gateway, key: HARMONY_GATEWAY_STORE}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Until the Service has stopped sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            # A folder, since the kubelet does not update a file that is mounted with subPath.
            - {name: config, mountPath: /etc/harmony-gateway, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, secret: {secretName: gateway-config}}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: gateway}
  ports: [{name: http, port: 8800, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gateway}
