/*
 * The store: one SQLite file of blocks, with one writer and any number of readers.
 * docs/storage.md describes the format and its invariants. Each object belongs to one thread at a
 * time. Every error message is complete, and names the file.
 */
#pragma once

#include "base/error.h"
#include "profile/block.h"
#include "profile/dictionary.h"
#include "store/sieve.h"

#define STORE_DEFAULT_PATH "/var/lib/pmud/pmud.db"

/* The values of these two enums are stored. */
enum tier {
	TIER_WINDOW, /* as sampled */
	TIER_FIVE_MINUTES,
	TIER_HOUR,
	TIER_DAY,
	N_TIERS,
};

enum run_kind {
	RUN_DAEMON,
	RUN_IMPORT,
	RUN_RECORD,
};

#define TIER_BIT(tier) (1U << (tier))

/* In microseconds; 0 for windows, whose length is the run's choice. */
int64_t tier_period(enum tier tier);

/* "window", "5min", "1h", "1d"; "daemon", "import", "record". Otherwise "unknown". */
const char *tier_name(uint32_t tier);
const char *run_kind_name(uint32_t kind);

/* Random, or derived from a capture's content. */
struct run_id {
	uint8_t bytes[16];
};

/* One start of the daemon, one import or one recording. */
struct run {
	struct run_id id;
	enum run_kind kind;
	const char *label;  /* such as the capture's name; NULL counts as "" */
	const char *report; /* JSON. A writer passes NULL to keep the stored one, at first "{}". */
};

/* ---- Writing ---- */

struct store_writer;

/*
 * Opens the store, creating it (but not its folder) if the file is missing or empty, and locks it
 * until it is closed or the process ends. Readers see it as running if `role` is RUN_DAEMON.
 * -EBUSY if it has a writer. A file that is not a store of this release is left untouched.
 */
int store_writer_open(const char *path, enum run_kind role, struct store_writer **ret,
		      struct error *err);
void store_writer_close(struct store_writer *writer);
DEFINE_CLEANUP(struct store_writer, store_writer_close)

/* Adds a run, or updates its label and report, without a block. */
int store_put_run(struct store_writer *writer, const struct run *run, struct error *err);

/* 1 if the store holds that run, else 0, or a negative errno. */
int store_has_run(struct store_writer *writer, const struct run_id *id, struct error *err);

/*
 * Commits a run's window, and the run as store_put_run() would, in one transaction. Only the
 * entries of `dictionary` that the block refers to are stored, and nothing of it is kept after the
 * call. Window numbers must rise within a run (-EEXIST), and may skip; the block must end after it
 * starts (-EINVAL). After a failure the store is as it was, and the call may be repeated.
 */
int store_append(struct store_writer *writer, const struct run *run, uint64_t window,
		 const struct block *block, const struct dictionary *dictionary, struct error *err);

/*
 * Makes all calls up to store_commit() one transaction. If one of them fails, or the writer is
 * closed first, none has happened, and store_commit() fails.
 */
int store_begin(struct store_writer *writer, struct error *err);
int store_commit(struct store_writer *writer, struct error *err);

struct store_time {
	int64_t wall;
	int64_t uptime; /* CLOCK_BOOTTIME, in microseconds */
};

/* For simulations, before the first write: the writer reads `time` instead of the system's clocks.
 */
void store_writer_use_time(struct store_writer *writer, const struct store_time *time);

/* 0 means no limit. Ages are in microseconds, and apply to the daemon's runs only. */
struct store_limits {
	uint64_t max_size; /* bytes, with the write-ahead log */
	int64_t max_age;
	int64_t detail_age; /* of windows */
	/* What to leave free of the file system: the lesser of those that are set. */
	uint64_t keep_free;
	uint32_t keep_free_percent;
	/* Whether that age also goes by the wall clock, which may be wrong. */
	bool max_age_by_calendar;
	bool detail_age_by_calendar;
	bool keep_imports; /* and recordings, even if the store then stays too large */
};

struct store_upkeep {
	uint64_t built[N_TIERS];   /* blocks */
	uint64_t dropped[N_TIERS]; /* blocks */
	uint64_t dropped_imports;  /* and recordings */
	uint64_t size_limit;       /* what the limits came to, in bytes; 0 for none */
};

/*
 * Rolls up the periods that have closed, drops what the limits say, and shrinks the file. Each step
 * is a transaction, so after a failure or a crash the next call goes on from there. It is cheap
 * when there is nothing to do: call it after every append, but not between store_begin() and
 * store_commit(). Ages are looked at when a segment or a period has ended. `notifier` hears of
 * damage and of dropped imports; it and `ret` may be NULL.
 */
int store_upkeep(struct store_writer *writer, const struct store_limits *limits,
		 const struct notifier *notifier, struct store_upkeep *ret, struct error *err);

/* ---- Reading ---- */

struct store_reader;

/*
 * Opens the store read-only and takes a snapshot, which lasts until the reader is closed. The
 * writer's log cannot shrink meanwhile, so close it before waiting for a person. -ENOENT if there
 * is no store. `notifier`, which may be NULL and is copied, hears of damage that is skipped.
 */
int store_reader_open(const char *path, const struct notifier *notifier, struct store_reader **ret,
		      struct error *err);
void store_reader_close(struct store_reader *reader);
DEFINE_CLEANUP(struct store_reader, store_reader_close)

const char *store_reader_path(const struct store_reader *reader);

struct store_extent {
	int64_t start; /* wall time in microseconds; both are 0 without blocks */
	int64_t end;
	uint64_t blocks;
	uint64_t bytes;
};

struct store_summary {
	bool running;                       /* a daemon holds the store now */
	struct store_extent all;            /* `bytes` is the size of the file and its log */
	struct store_extent tiers[N_TIERS]; /* `bytes` is that of blocks and dictionaries */
};

int store_summarize(struct store_reader *reader, struct store_summary *ret, struct error *err);

struct stored_run {
	struct run run;   /* its texts are never NULL */
	int64_t created;  /* wall time of its first write */
	int64_t updated;  /* and of its latest */
	int64_t start;    /* the span of its windows, expired ones included; 0 without any */
	int64_t end;      /* exclusive */
	uint64_t windows; /* how many were committed */
};

/* All runs, in the order in which they were added. They belong to the reader. */
int store_runs(struct store_reader *reader, const struct stored_run **ret, size_t *ret_count,
	       struct error *err);

#define TABLE_BIT(table) (1U << (table))
#define TABLES_ALL (TABLE_BIT(N_TABLES) - 1)

/* How much to read of a digest's outline, if it has one: see profile/outline.h. */
enum outline_parts {
	OUTLINE_NOTHING,
	OUTLINE_FUNCTIONS,
	OUTLINE_FUNCTIONS_AND_CALLS,
};

/* The blocks that overlap [since, until). INT64_MIN and INT64_MAX leave an end open. */
struct store_selection {
	int64_t since;
	int64_t until;
	unsigned tables; /* TABLE_BIT()s; the other tables are left empty */
	/*
	 * Each window is counted once: by the coarsest block up to this tier that lies within the
	 * range, else by the finest that survives.
	 */
	enum tier coarsest;
	/* Unless 0: instead all blocks of these TIER_BIT()s, even if they count the same windows.
	 */
	unsigned tiers;
	/*
	 * It needs nothing of the branch and memory streams but their totals. Then their samples
	 * are not read, and windows count that have lost all else of them.
	 */
	bool stacks_only;
	/* A block that starts no more than this before `since` still lies within the range. */
	int64_t slack;
	/* NULL, or the ids (int64_t) of blocks to leave out. Finer ones may answer in their place.
	 */
	const struct hashmap *skipped;
	/*
	 * With `stacks_only`, an outline comes instead of all tables but the totals, and the
	 * dictionary may then lack stacks. Otherwise it comes beside them.
	 */
	enum outline_parts outline;
	struct sieve *sieve; /* may be NULL */
};

/* 1 if some of the selection is left only in coarse tiers, else 0, or a negative errno. */
int store_lacks_windows(struct store_reader *reader, const struct store_selection *selection,
			struct error *err);

/* Valid during the visit only; the dictionary stays valid and unchanged until `new_dictionary`. */
struct stored_block {
	const struct block *block;
	/*
	 * Holds the hosts, and the kinds that the selected tables can refer to: for totals alone,
	 * strings and events. Every id in the block and the dictionary is valid.
	 */
	const struct dictionary *dictionary;
	/* A segment starts, or gains its stacks: forget whatever was remembered about ids. */
	bool new_dictionary;
	bool sifted;    /* the selection's sieve has just been prepared with this block */
	enum tier tier; /* any but TIER_WINDOW makes the block a digest: see profile/digest.h */
	int64_t id;     /* in the ledger */
	int64_t first_serial; /* of the windows that it counts, in the order of writing */
	int64_t last_serial;
	/*
	 * A source that sums many hosts under one of them also has a block that counts nothing for
	 * each host. That has this: how long the host recorded its events, in microseconds.
	 */
	int64_t recorded;
};

/* For a block that came with its outline instead of its rows: visit it again, with those. */
#define STORE_NEEDS_ROWS 1

/* A negative result ends the scan, and becomes its result. */
typedef int (*store_visit_fn)(void *userdata, const struct stored_block *stored, struct error *err);

/*
 * Visits the coarsest tier first, and a tier's blocks in the order in which they were written. That
 * is not always the order of their times: clocks step, and captures are imported late.
 */
int store_scan(struct store_reader *reader, const struct store_selection *selection,
	       store_visit_fn visit, void *userdata, struct error *err);
