<!--
  For ClickHouse 18.16, which has no roles: as much of grants.sql as it can express. Copy this to
  /etc/clickhouse-server/users.d/pmud.xml and fill in each password's SHA-256.

  That version has no write-only users: pmud_host can also read and drop the fleet's tables.
-->
<yandex>
  <profiles>
    <pmud_host>
      <max_memory_usage>4000000000</max_memory_usage>
    </pmud_host>
    <pmud_reader>
      <readonly>2</readonly>
    </pmud_reader>
  </profiles>
  <users>
    <pmud_host>
      <password_sha256_hex>HOST_PASSWORD_SHA256</password_sha256_hex>
      <networks><ip>::/0</ip></networks>
      <profile>pmud_host</profile>
      <quota>default</quota>
      <allow_databases><database>pmud</database></allow_databases>
    </pmud_host>
    <pmud_reader>
      <password_sha256_hex>READER_PASSWORD_SHA256</password_sha256_hex>
      <networks><ip>::/0</ip></networks>
      <profile>pmud_reader</profile>
      <quota>default</quota>
      <allow_databases><database>pmud</database></allow_databases>
    </pmud_reader>
  </users>
</yandex>
