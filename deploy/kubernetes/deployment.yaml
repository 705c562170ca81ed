apiVersion: apps/v1
kind: Deployment
metadata:
  name: chatshim
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: chatshim
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: chatshim
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The preStop pause, then limits.drain_seconds.
      terminationGracePeriodSeconds: 315
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: chatshim
      containers:
        - name: chatshim
          # Build deploy/Dockerfile, push it to your registry, and name it here.
          image: registry.example.com/chatshim:0.1.0
          args: [serve, --config, /etc/chatshim, --listen, "0.0.0.0:8090"]
          ports:
            - name: http
              containerPort: 8090
          env:
            - name: CHATSHIM_KEY
              valueFrom:
                secretKeyRef:
                  name: chatshim
                  key: api-key
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: chatshim
                  key: store-password
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: chatshim
                  key: hf-token
                  optional: true
          startupProbe:
            httpGet: {path: /chatshim/health, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /chatshim/health, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /chatshim/ready, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            preStop:
              # Keep accepting until the Service has stopped sending connections here.
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # Without subPath, which would stop updates.
            - {name: config, mountPath: /etc/chatshim, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: chatshim
        - name: tmp
          emptyDir: {}
