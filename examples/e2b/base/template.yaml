# The template's fields that a Dockerfile cannot set.
sudo: true
resources: { cpu: 100m, cpu_max: 2, memory: 256Mi, memory_max: 1Gi }
pool: { min: 1, max: 10 }
