# A server on each GPU node. It needs the Secret `gpuyard-access`: see docs/deploy.md.
apiVersion: v1
kind: Service
metadata:
  name: gpuyard
spec:
  # Its DNS name lists the ready nodes, and clients choose among them.
  clusterIP: None
  selector:
    app.kubernetes.io/name: gpuyard
  ports:
    - name: grpc
      port: 7461
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuyard
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuyard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuyard
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsUser: 7460
        runAsGroup: 7460
        fsGroup: 7460
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The node makes the folder as root's.
        - name: own-state
          image: gpuyard:0.1.0
          command: [chown, "7460:7460", /var/lib/gpuyard]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - name: state
              mountPath: /var/lib/gpuyard
      containers:
        - name: server
          image: gpuyard:0.1.0
          args: [--listen=127.0.0.1:7460, --listen=0.0.0.0:7461, --health=0.0.0.0:7463]
          ports:
            - name: grpc
              containerPort: 7461
          resources:
            requests:
              cpu: "4"
            limits:
              memory: 32Gi
              nvidia.com/gpu: 1 # As many as each node is to give.
          # Probes speak no TLS, so they have a port that answers nothing else.
          startupProbe:
            grpc:
              port: 7463
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            grpc:
              port: 7463
              service: gpuyard.v1.JobService
            periodSeconds: 5
          # This one also serves during a drain, and fails only if the server is stuck.
          livenessProbe:
            grpc:
              port: 7463
              service: gpuyard.v1.StatusService
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/gpuyard
            - name: access
              mountPath: /etc/gpuyard/access
              readOnly: true
            - name: scratch
              mountPath: /tmp
            - name: scratch
              mountPath: /run/lock
      volumes:
        - name: state
          hostPath:
            path: /var/lib/gpuyard
            type: DirectoryOrCreate
        - name: access
          secret:
            secretName: gpuyard-access
            defaultMode: 0440
        - name: scratch
          emptyDir: {}
