# Valkey, which holds the stored responses of all the pods. With a Redis or Valkey of your own,
# leave this file out and name that one as `store` in config.yaml.
apiVersion: v1
kind: Service
metadata:
  name: chatshim-store
spec:
  selector:
    app.kubernetes.io/name: chatshim-store
  ports:
    - name: valkey
      port: 6379
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: chatshim-store
spec:
  serviceName: chatshim-store
  selector:
    matchLabels:
      app.kubernetes.io/name: chatshim-store
  template:
    metadata:
      labels:
        app.kubernetes.io/name: chatshim-store
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server]
          # The snapshot is rewritten a minute after any change, so what has expired leaves the disk too.
          args: [--dir, /data, --save, "60 1", --maxmemory, 512mb, --requirepass, $(STORE_PASSWORD)]
          env:
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: chatshim
                  key: store-password
          readinessProbe:
            tcpSocket: {port: 6379}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
