<clickhouse>
  <profiles><default/></profiles>
  <users>
    <!-- It has no password, so it may connect only from this machine. -->
    <default>
      <password/>
      <networks><ip>127.0.0.1</ip><ip>::1</ip></networks>
      <profile>default</profile>
    </default>
  </users>
</clickhouse>
