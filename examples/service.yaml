kind: service
name: web
image: busybox:stable
command: echo "Hello from $HOSTNAME, revision $DAVIT_REVISION" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp
ports: [8080]
health:
  http: { port: 8080, path: / }
replicas: 2
resources: { cpu: 100m, memory: 32Mi }
