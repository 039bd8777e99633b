# The sidecars need HCLOUD_TOKEN. Servers are billed from when work first waits for one.
kind: fleet
name: eu
hetzner: { cpu: { min: 2, max: 8 }, memory: { min: 4Gi }, locations: [fsn1, nbg1] }
nodes: { min: 0, max: 12, slots: 8 }
