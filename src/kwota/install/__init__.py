"""What Kwota puts on a cluster: CRDs, webhook configurations, certificates, roles and Deployments."""
