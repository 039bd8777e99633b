# Keeps two sandboxes ready. Claim one with `davit run --template box --name mine`.
kind: template
name: box
image: busybox:stable
command: [sleep, infinity]
resources: { memory: 64Mi }
volumes: [{ name: work, path: /work }]
idle: { after: 10m, action: pause }
ttl: 24h
pool: { min: 2, max: 10 }
