# Trains with one rank in each pod, and goes on from its checkpoint after pre-emption.
# It is checked against Kubernetes' schema, and has not met a real cluster.
#
#   shoal node --print-key | kubectl create secret generic shoal --from-file=cluster.key=/dev/stdin
#   kubectl apply -f kubernetes.yaml
#
# You supply an image with `shoal` on its PATH, and a ReadWriteMany claim named shoal-work that holds
# recipe.toml and its data. For more ranks, raise completions, parallelism and WORLD_SIZE together.
apiVersion: v1
kind: Service
metadata:
  name: shoal-train
spec:
  clusterIP: None  # it only gives each pod a name
  publishNotReadyAddresses: true
  selector:
    job-name: shoal-train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: shoal-train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 12  # each pod counts, and all fail when one vanishes
  podFailurePolicy:
    # When one pod is pre-empted, the job saves and all exit with 143. They are replaced, and not counted.
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      - action: Ignore
        onExitCodes:
          operator: In
          values: [143]
  template:
    spec:
      subdomain: shoal-train
      restartPolicy: Never
      terminationGracePeriodSeconds: 300  # for a step and a checkpoint
      automountServiceAccountToken: false
      containers:
        - name: shoal
          image: registry.example.com/shoal:latest
          workingDir: /work
          command: [shoal, train]
          args:
            - --recipe=recipe.toml
            - --out=run
            - --mesh=fsdp=-1
            - --threads=$(CORES)
            - --join-timeout=86400  # a pre-empted pod may wait long for a node
          env:
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: WORLD_SIZE
              value: "2"
            - name: MASTER_ADDR
              value: shoal-train-0.shoal-train
            - name: MASTER_PORT
              value: "29500"
            - name: SHOAL_CLUSTER_KEY
              valueFrom:
                secretKeyRef:
                  name: shoal
                  key: cluster.key
            - name: CORES
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
            - name: HF_HOME
              value: /work/huggingface
          resources:
            requests:
              cpu: "4"
              memory: 16Gi
            limits:
              memory: 16Gi
          volumeMounts:
            - name: work
              mountPath: /work
      volumes:
        - name: work
          persistentVolumeClaim:
            claimName: shoal-work
