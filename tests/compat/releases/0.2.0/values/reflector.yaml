clusterId: pinned-edge
reflector: {enabled: true, hubSecret: pinned-secret}
settings: {namespace-map: {shop: edge-shop}}
