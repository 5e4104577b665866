apiVersion: 1
providers:
  - name: Shunt
    type: file
    options: {path: /etc/grafana/provisioning/dashboards}
