# The nightly job on four to eight GPUs. See docs/cluster.md.
#   kubectl create secret generic drim-dist-storage --from-env-file=storage.env
#   kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: drim-dist-nightly
spec:
  entrypoint: >-
    python /app/jobs/train_ours.py s3://shop/events/
    --out s3://shop/drim/2025-01-31 --workers 4:8 --device cuda
  # If the head is lost, a new cluster runs the same command, which skips what has finished.
  backoffLimit: 2
  activeDeadlineSeconds: 21600
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The driver prepares the data here. Workers go elsewhere.
      template:
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
          containers:
            - name: head
              image: drim-dist:gpu
              # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and perhaps AWS_ENDPOINT_URL.
              # Keep them out of runtimeEnvYAML, which Ray stores with the job.
              envFrom: &storage
                - secretRef:
                    name: drim-dist-storage
              resources:
                limits: { cpu: "8", memory: 24Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 8
        minReplicas: 4
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *unprivileged
            containers:
              - name: worker
                image: drim-dist:gpu
                envFrom: *storage
                resources:
                  limits: { cpu: "8", memory: 48Gi, nvidia.com/gpu: "1" }
