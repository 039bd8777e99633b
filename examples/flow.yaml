kind: flow
steps:
  - id: build
    image: busybox:stable
    command: echo "Built by $DAVIT_FLOW" > /site/index.html && echo version=1.4
    volumes: [{ name: site, path: /site }]
    results: { version: '(?<=version=)\S+' }
  - id: web
    stage: test
    background: true
    image: busybox:stable
    command: [httpd, -f, -p, 8080, -h, /site]
    volumes: [{ name: site, path: /site }]
    ports: [8080]
  - id: check
    stage: test
    depends_on: [web]
    image: busybox:stable
    env: { VERSION: "%%steps.build.results.version%%" }
    command: wget -qO- web:8080 && echo "tested $VERSION"
