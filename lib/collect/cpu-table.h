/*
 * One CPU's samples of one window, not yet named. It has one writer, and is handed over whole.
 * Its rows are the model's, but their frames, stacks and tasks are ids of this table.
 */
#pragma once

#include "base/pool.h"
#include "base/quota.h"
#include "collect/tally.h"
#include "profile/block.h"

/* In every table: the frame and the stack "[overflow]", and the task that nobody knows. */
#define ID_OVERFLOW 1

/* Each is shared fairly between processes. */
struct table_limits {
	uint32_t entries; /* rows, tallies and frames */
	size_t stack_bytes;
};

struct cpu_table {
	struct block block;
	struct tallies tallies; /* which are rows too, once they are poured */
	struct quota entries;
	struct quota stack_bytes;
	uint32_t owner;          /* the pid that is charged for what is added */
	uint32_t last_task;      /* a guess at the next id in `tasks` */
	struct hashmap frames;   /* of struct place */
	struct pool stacks;      /* arrays of struct place, leaf first */
	struct pool texts;       /* names that come with samples, not from binaries */
	struct hashmap tasks;    /* of struct identity *, each with a reference */
	struct hashmap binaries; /* of struct binary *, each with a reference */
};

struct cpu_table *cpu_table_new(const struct table_limits *limits);
void cpu_table_free(struct cpu_table *table);

/* For the next window: an empty table with room for as many tallies, or NULL if they are few. */
struct cpu_table *cpu_table_successor(const struct cpu_table *table,
				      const struct table_limits *limits);

/* Each gives ID_OVERFLOW if the table is full, or the owner has had its share. */
uint32_t cpu_table_add_frame(struct cpu_table *table, const struct place *place);
uint32_t cpu_table_add_stack(struct cpu_table *table, const struct place *places, size_t count);
/* The stack "[overflow]" with only this leaf below it, which takes one entry and no bytes. */
uint32_t cpu_table_add_leaf(struct cpu_table *table, const struct place *leaf);
uint32_t cpu_table_add_task(struct cpu_table *table, struct identity *identity);

/* An id in `texts`, charged like a stack; or POOL_NONE. */
uint32_t cpu_table_add_text(struct cpu_table *table, const void *text, size_t size);

/* As hashmap_ensure_hashed() on one of the table's maps, but a new entry is charged for. */
void *cpu_table_ensure(struct cpu_table *table, struct hashmap *map, const void *key,
		       uint32_t hash);

/* One more than the key's index, or 0 if there is no room. The table holds `binary`, if any. */
uint32_t cpu_table_intern(struct cpu_table *table, struct hashmap *map, const void *key,
			  struct binary *binary);

/* If the table is full, adds the row's sums to a row without frames and gives false. */
bool cpu_table_add_row(struct cpu_table *table, enum table which, const void *row);

const struct place *cpu_table_frame(const struct cpu_table *table, uint32_t id);
const struct place *cpu_table_stack(const struct cpu_table *table, uint32_t id, size_t *ret_count);
const struct identity *cpu_table_task(const struct cpu_table *table, uint32_t id);
