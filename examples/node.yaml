kind: node
name: box-1
ssh: { host: 203.0.113.7, port: 22, user: root }
private_address: 10.0.0.7
region: fsn1
capacity: { slots: 40 }
