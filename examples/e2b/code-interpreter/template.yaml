# The template's fields that a Dockerfile cannot set.
sudo: true
resources: { cpu: 100m, cpu_max: 2, memory: 512Mi, memory_max: 2Gi }
health: { exec: [curl, -sf, "127.0.0.1:49999/health"] }
pool: { min: 1, max: 10 }
