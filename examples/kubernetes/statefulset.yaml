# This headless service gives each pod a DNS name to which the others can send hints.
apiVersion: v1
kind: Service
metadata:
  name: billing
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: billing
  ports:
    - name: hints
      port: 4243
      targetPort: hints
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: billing
spec:
  serviceName: billing
  replicas: 3 # Keep SHARD_COUNT equal to this.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: billing
  template:
    metadata:
      labels:
        app: billing
    spec:
      # Keep this above --stop-timeout (25 s), so that the last offset commit is made.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: billing:1
          args:
            - run
            - billing:handle
            - --brokers=$(KAFKA_SERVERS)
            - --group=billing
            - --pattern=tenant-.*
            - --rule=spread
            - --shard=env
            # Leave restarts to Kubernetes, so that they show in the pod's restart count.
            - --max-restarts=0
            # On an IPv6 cluster, write [$(POD_IP)].
            - --http=$(POD_IP):9464
            - --listen=$(POD_IP):4243
            - --advertise=$(POD_DNS_NAME)
          env:
            - name: KAFKA_SERVERS
              value: kafka:9092
            - name: SHARD_COUNT
              value: "3"
            # The number that ends the pod's name is the shard's index.
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_DNS_NAME
              value: $(POD_NAME).billing
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: PARTITION_DISCOVERY_RUN_DIR
              value: /scratch/run
          ports:
            - name: http
              containerPort: 9464
            - name: hints
              containerPort: 4243
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - name: scratch
              mountPath: /scratch
      volumes:
        - name: scratch
          emptyDir: {}
