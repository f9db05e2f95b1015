-- Two roles, which `pmuctl push --init` creates where the server and its user can. It creates no
-- users, and leaves a profile that exists as it is. users.xml is for servers without roles.

-- Hosts add rows, and read nothing but the fleet's description. On a cluster an insert goes on to
-- the shards' own tables, whole and with the host's rights.
CREATE ROLE IF NOT EXISTS ${database}_host${on_cluster};
GRANT${on_cluster} SELECT ON ${database}.fleet TO ${database}_host;
GRANT${on_cluster}
  INSERT ON ${database}.objects, INSERT ON ${database}.objects${local},
  INSERT ON ${database}.functions, INSERT ON ${database}.functions${local},
  INSERT ON ${database}.frames, INSERT ON ${database}.frames${local},
  INSERT ON ${database}.stacks, INSERT ON ${database}.stacks${local},
  INSERT ON ${database}.tasks, INSERT ON ${database}.tasks${local},
  INSERT ON ${database}.events, INSERT ON ${database}.events${local},
  INSERT ON ${database}.hosts, INSERT ON ${database}.hosts${local},
  INSERT ON ${database}.counts, INSERT ON ${database}.counts${local}
TO ${database}_host;
-- These two decide which copy of a block counts.
REVOKE${on_cluster} INSERT(received, version) ON ${database}.counts FROM ${database}_host;

-- The server gathers many hosts' inserts into one part, and answers each once that is written.
CREATE SETTINGS PROFILE IF NOT EXISTS ${database}_host${on_cluster}
SETTINGS async_insert = 1, wait_for_async_insert = 1 CONST, async_insert_busy_timeout_ms = 1000,
  max_memory_usage = 4000000000 CONST
TO ${database}_host;

-- People read. pmuctl sends lists of ids as temporary tables, and settings with every query, which
-- readonly = 1 would refuse.
CREATE ROLE IF NOT EXISTS ${database}_reader${on_cluster};
GRANT${on_cluster} SELECT ON ${database}.*, CREATE TEMPORARY TABLE ON *.* TO ${database}_reader;

CREATE SETTINGS PROFILE IF NOT EXISTS ${database}_reader${on_cluster}
SETTINGS readonly = 2 CONST
TO ${database}_reader;
