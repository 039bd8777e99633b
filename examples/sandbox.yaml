kind: sandbox
name: hello
image: busybox:stable
command: echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp
env:
  GREETING: Hello from Davit
ports: [8080]
health:
  http: { port: 8080, path: / }
resources: { cpu: 100m, memory: 32Mi }
