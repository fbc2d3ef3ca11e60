# bulkhead size plan -f examples/sizing/plan.yaml --html plan.html
start: 2027-01-04
region: eu-west-1
growth: 20%
gpuModels:
  - product: NVIDIA-H100-80GB-HBM3
    onDemandPrice: USD 3.40
    reservedPrice: USD 2.10
    ownedPrice: USD 1.60
  - {product: NVIDIA-L4, gpusPerNode: 4, onDemandPrice: USD 0.80, reservedPrice: USD 0.50}
commitments: prices.csv
serving:
  - name: interactive
    gpuModel: H100
    namespaces: [serving]
    headroom: 10%
    tokensPerMonth: 120B
    apps:
      - {name: chat, qps: 100, replicaQps: 10, gpusPerReplica: 2, surge: 1}
      - {name: guard, role: Guard, qps: 100, replicaQps: 120}
training:
  - {usage: usage.csv, gpuModel: H100, namespace: research}
dataPreparation:
  - {jobs: data-jobs.csv, every: 7d, gpuModel: L4, namespace: data-prep}
strategicReserve:
  gpus: 8
  gpuModel: H100
  lending: {to: [research], maxGpus: 8, maxDuration: 72h}
