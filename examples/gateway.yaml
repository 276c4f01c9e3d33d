# Lets Airflow name the user that it acts for, in the namespace `vision`: see docs/users.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: airflow-submits-for-others, namespace: vision}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kwota-submit-for-others}
subjects:
  - {kind: ServiceAccount, name: airflow, namespace: airflow}
