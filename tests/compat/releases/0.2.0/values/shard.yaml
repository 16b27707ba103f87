projectId: pinned-project
settings: {neg-zones: [us-east4-a]}
namespaces: [shop, billing]
serviceSelector: team=pinned
confineToNamespaces: true
leaseName: pinned-lease
