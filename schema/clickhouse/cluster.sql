-- For a cluster: what hosts write to and people read, in front of each server's own tables. A row's
-- shard follows from its content, so whatever is sent again meets its first copy and replaces it.

CREATE TABLE IF NOT EXISTS ${database}.objects${on_cluster} AS ${database}.objects_local
ENGINE = Distributed('${cluster}', '${database}', 'objects_local', id);

CREATE TABLE IF NOT EXISTS ${database}.functions${on_cluster} AS ${database}.functions_local
ENGINE = Distributed('${cluster}', '${database}', 'functions_local', id);

CREATE TABLE IF NOT EXISTS ${database}.frames${on_cluster} AS ${database}.frames_local
ENGINE = Distributed('${cluster}', '${database}', 'frames_local', id);

CREATE TABLE IF NOT EXISTS ${database}.stacks${on_cluster} AS ${database}.stacks_local
ENGINE = Distributed('${cluster}', '${database}', 'stacks_local', id);

CREATE TABLE IF NOT EXISTS ${database}.tasks${on_cluster} AS ${database}.tasks_local
ENGINE = Distributed('${cluster}', '${database}', 'tasks_local', id);

CREATE TABLE IF NOT EXISTS ${database}.events${on_cluster} AS ${database}.events_local
ENGINE = Distributed('${cluster}', '${database}', 'events_local', id);

CREATE TABLE IF NOT EXISTS ${database}.hosts${on_cluster} AS ${database}.hosts_local
ENGINE = Distributed('${cluster}', '${database}', 'hosts_local', id);

CREATE TABLE IF NOT EXISTS ${database}.counts${on_cluster} AS ${database}.counts_local
ENGINE = Distributed('${cluster}', '${database}', 'counts_local', block);
