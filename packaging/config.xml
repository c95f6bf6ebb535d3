<!-- Put your own settings in config.d/, and your users in users.d/, so that an upgrade never has to merge this file. -->
<clickhouse>
  <path>/var/lib/pando/</path>
  <!-- To the journal: journalctl -u pando -->
  <logger><level>information</level><console>1</console></logger>
  <!-- On loopback only, until <listen_host> says otherwise. -->
  <http_port>8123</http_port>
  <tcp_port>9000</tcp_port>
  <interserver_http_port>9009</interserver_http_port>
  <users_config>users.xml</users_config>
</clickhouse>
