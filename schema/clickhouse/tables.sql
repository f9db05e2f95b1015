-- The fleet's tables, version 1; docs/fleet.md describes them. `pmuctl push --init` fills in the
-- ${words} for one server or for a cluster, and runs each statement.

-- The row with the highest revision describes the fleet. Every server has its own copy, so reading
-- it asks no other. It is created first: a database without it holds no tables of ours.
CREATE TABLE IF NOT EXISTS ${database}.fleet${on_cluster} (
  revision UInt32,
  version UInt32, -- of these tables
  id UInt64, -- random, and never changed
  keep_days UInt32
) ENGINE = ${replicated}MergeTree(${replica_of_all})
ORDER BY revision;

-- What the rows of `counts` refer to. An id is a hash of the columns after it, and 0 means none.
-- Each day has its own copy of what it needs, so that days expire whole. Sorting by every column
-- merges what many hosts sent, and keeps both entries should two ever share an id.

CREATE TABLE IF NOT EXISTS ${database}.objects${local}${on_cluster} (
  day Date, id UInt64,
  path String, build_id String, segments String, flags UInt32
) ENGINE = ${replicated}ReplacingMergeTree(${replica})
PARTITION BY day ORDER BY (path, build_id, segments, flags, id);

-- Of one build. Variables that memory accesses touch are here too.
CREATE TABLE IF NOT EXISTS ${database}.functions${local}${on_cluster} (
  day Date, id UInt64,
  kind UInt32, object UInt64, name String, start UInt64, file String, size UInt32
) ENGINE = ${replicated}ReplacingMergeTree(${replica})
PARTITION BY day ORDER BY (object, start, name, kind, file, size, id);

CREATE TABLE IF NOT EXISTS ${database}.frames${local}${on_cluster} (
  day Date, id UInt64,
  flags UInt32, address UInt64, line UInt32, func UInt64
) ENGINE = ${replicated}ReplacingMergeTree(${replica})
PARTITION BY day ORDER BY (func, address, flags, line, id);

CREATE TABLE IF NOT EXISTS ${database}.stacks${local}${on_cluster} (
  day Date, id UInt64,
  frames Array(UInt64) -- from the root to the leaf
) ENGINE = ${replicated}ReplacingMergeTree(${replica})
PARTITION BY day ORDER BY (frames, id);

CREATE TABLE IF NOT EXISTS ${database}.tasks${local}${on_cluster} (
  day Date, id UInt64,
  uid UInt32, comm String, exe String, cgroup String, unit String, container String, pod String,
  namespace String
) ENGINE = ${replicated}ReplacingMergeTree(${replica})
PARTITION BY day ORDER BY (exe, unit, namespace, pod, container, cgroup, comm, uid, id);

CREATE TABLE IF NOT EXISTS ${database}.events${local}${on_cluster} (
  day Date, id UInt64,
  name String, pmu String, stream UInt32, unit UInt32, frequency UInt32, period UInt64,
  branch_counters String
) ENGINE = ${replicated}ReplacingMergeTree(${replica})
PARTITION BY day ORDER BY (name, pmu, stream, unit, frequency, period, branch_counters, id);

CREATE TABLE IF NOT EXISTS ${database}.hosts${local}${on_cluster} (
  day Date, id UInt64,
  hostname String, machine_id String, architecture String, kernel String, cpu_model String,
  cpus UInt32,
  labels String -- a line "key=value" each
) ENGINE = ${replicated}ReplacingMergeTree(${replica})
PARTITION BY day ORDER BY (hostname, machine_id, architecture, kernel, cpu_model, cpus, labels, id);

-- A block is five minutes of one host. It has a row for each part, event and task, and a row fills
-- only the arrays of its part. Read it with FINAL: a block that is sent again replaces itself.
CREATE TABLE IF NOT EXISTS ${database}.counts${local}${on_cluster} (
  day Date,
  -- 'ends' sums 'samples' over all stacks, and is in the same arrays with stack 0.
  part Enum8('totals' = 0, 'samples' = 1, 'edges' = 2, 'ranges' = 3, 'accesses' = 4,
    'instructions' = 5, 'addresses' = 6, 'ends' = 64),
  period DateTime,
  event UInt64,
  program UInt64, -- a hash of the task's executable, which keeps like rows together
  task UInt64,
  block UInt64, -- a hash of the period, the machine and the block's first window
  host UInt64,
  start_usec Int64,
  end_usec Int64,
  windows UInt32,
  objects Array(UInt64), -- of all frames that the row refers to; 0 for those without one
  totals Nested(
    start Int64, count UInt64, weight UInt64, idle_weight UInt64, lost UInt64, dropped UInt64,
    overflowed UInt64, throttled UInt64, enabled_usec UInt64, running_usec UInt64,
    length_usec UInt64, busy_usec UInt64, counted UInt64, exact UInt64, imprecise UInt64),
  samples Nested(
    flags UInt8, stack UInt64, ending UInt8, count UInt64, weight UInt64, cpu_nsec UInt64),
  edges Nested(
    flags UInt8, source UInt64, target UInt64, type UInt8, count UInt64, mispredicted UInt64,
    predicted UInt64, cycles UInt64, timed UInt64),
  ranges Nested(
    flags UInt8, first UInt64, last UInt64, count UInt64, cycles UInt64, timed UInt64,
    counter0 UInt64, counter1 UInt64, counter2 UInt64, counter3 UInt64,
    saturated0 UInt64, saturated1 UInt64, saturated2 UInt64, saturated3 UInt64),
  accesses Nested(
    flags UInt8, frame UInt64, data UInt64, op UInt8, level UInt8, hit UInt8, tlb UInt8,
    snoop UInt8, distance UInt8, traits UInt8, width UInt8, bucket UInt32, count UInt64,
    latency UInt64),
  instructions Nested(flags UInt8, frame UInt64, traits UInt32, count UInt64, latency UInt64),
  addresses Nested(flags UInt8, frame UInt64, count UInt64, weight UInt64, cpu_nsec UInt64),
  received DateTime DEFAULT now(),
  -- The copy with the most windows wins, and of equal ones the first to arrive.
  version UInt64 DEFAULT toUInt64(windows) * 4294967296 + toUInt64(4294967295 - toUInt32(received))
) ENGINE = ${replicated}ReplacingMergeTree(${replica_and}version)
PARTITION BY day ORDER BY (part, period, event, program, task, block)
SETTINGS index_granularity = 256;
