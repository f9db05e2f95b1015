#include "collect/cpu-table.h"

#include "base/hashmap-inline.h"

/* Room past the limit for rows without detail, which differ only in a few small enums. */
#define OVERFLOW_ROWS 65536
/* What a pool takes for an entry, besides its bytes. */
#define TEXT_OVERHEAD 64
/* Fewer grow at no cost worth the memory, which the last window still holds too. */
#define MANY_TALLIES 8192

struct cpu_table *cpu_table_new(const struct table_limits *limits)
{
	struct cpu_table *table = malloc(sizeof(*table));
	struct place overflow = place_marker(MARKER_OVERFLOW);
	struct identity *nobody = NULL;

	if (!table)
		return NULL;
	*table = (struct cpu_table){
		.last_task = ID_OVERFLOW,
		.entries = quota_make(limits->entries),
		.frames = hashmap_make(sizeof(struct place), sizeof(struct place), limits->entries),
		.stack_bytes = quota_make(limits->stack_bytes),
		.stacks = pool_make(SIZE_MAX),
		.texts = pool_make(SIZE_MAX),
		.tasks = hashmap_make(sizeof(void *), sizeof(void *), limits->entries),
		.binaries = hashmap_make(sizeof(void *), sizeof(void *), limits->entries),
	};
	block_init(&table->block, limits->entries + OVERFLOW_ROWS);
	tallies_init(&table->tallies, limits->entries);
	if (!hashmap_ensure(&table->frames, &overflow, NULL) ||
	    !hashmap_ensure(&table->tasks, &nobody, NULL) ||
	    pool_add(&table->stacks, &overflow, sizeof(overflow)) != ID_OVERFLOW) {
		cpu_table_free(table);
		return NULL;
	}
	return table;
}

struct cpu_table *cpu_table_successor(const struct cpu_table *table,
				      const struct table_limits *limits)
{
	const struct tallies *before = &table->tallies;

	if (before->branches.count + before->sites.count + before->accesses.count < MANY_TALLIES)
		return NULL;

	struct cpu_table *next = cpu_table_new(limits);

	if (!next)
		return NULL;
	hashmap_expect(&next->tallies.branches, before->branches.count);
	hashmap_expect(&next->tallies.sites, before->sites.count);
	hashmap_expect(&next->tallies.accesses, before->accesses.count);
	return next;
}

void cpu_table_free(struct cpu_table *table)
{
	if (!table)
		return;
	HASHMAP_FOREACH(struct identity *, identity, &table->tasks)
		identity_unref(*identity);
	HASHMAP_FOREACH(struct binary *, binary, &table->binaries)
		binary_unref(*binary);
	hashmap_deinit(&table->tasks);
	hashmap_deinit(&table->binaries);
	hashmap_deinit(&table->frames);
	pool_deinit(&table->stacks);
	pool_deinit(&table->texts);
	quota_deinit(&table->entries);
	quota_deinit(&table->stack_bytes);
	tallies_deinit(&table->tallies);
	block_deinit(&table->block);
	free(table);
}

static bool charge_entry(struct cpu_table *table)
{
	return quota_take(&table->entries, table->owner, 1);
}

/* Holding a binary also keeps its pointer, which places are compared by, from being reused. */
static bool hold_binaries(struct cpu_table *table, const struct place *places, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct binary *binary = places[i].binary;
		bool added;

		if (!binary || (i > 0 && binary == places[i - 1].binary))
			continue;
		if (!hashmap_ensure(&table->binaries, &binary, &added))
			return false;
		if (added)
			binary_ref(binary);
	}
	return true;
}

void *cpu_table_ensure(struct cpu_table *table, struct hashmap *map, const void *key, uint32_t hash)
{
	bool added;
	void *entry = hashmap_ensure_hashed(map, key, hash, &added);

	if (!added || charge_entry(table))
		return entry;
	hashmap_remove(map, entry);
	return NULL;
}

uint32_t cpu_table_intern(struct cpu_table *table, struct hashmap *map, const void *key,
			  struct binary *binary)
{
	uint32_t before = map->count;
	void *entry = cpu_table_ensure(table, map, key, hashmap_hash(key, map->key_size));

	if (map->count > before && !hold_binaries(table, &(struct place){ .binary = binary }, 1))
		hashmap_remove(map, TAKE_PTR(entry));
	return entry ? hashmap_index(map, entry) + 1 : 0;
}

uint32_t cpu_table_add_frame(struct cpu_table *table, const struct place *place)
{
	return cpu_table_intern(table, &table->frames, place, place->binary) ?: ID_OVERFLOW;
}

static uint32_t add_stack(struct cpu_table *table, const struct place *places, size_t count,
			  struct quota *quota, size_t price)
{
	uint32_t id = pool_find(&table->stacks, places, count * sizeof(*places));

	if (id == POOL_NONE && quota_take(quota, table->owner, price) &&
	    hold_binaries(table, places, count))
		id = pool_add(&table->stacks, places, count * sizeof(*places));
	return id != POOL_NONE ? id : ID_OVERFLOW;
}

uint32_t cpu_table_add_stack(struct cpu_table *table, const struct place *places, size_t count)
{
	return add_stack(table, places, count, &table->stack_bytes, count * sizeof(*places));
}

uint32_t cpu_table_add_leaf(struct cpu_table *table, const struct place *leaf)
{
	struct place places[] = { *leaf, place_marker(MARKER_OVERFLOW) };

	return add_stack(table, places, ARRAY_SIZE(places), &table->entries, 1);
}

uint32_t cpu_table_add_text(struct cpu_table *table, const void *text, size_t size)
{
	uint32_t id = pool_find(&table->texts, text, size);

	if (id == POOL_NONE && quota_take(&table->stack_bytes, table->owner, size + TEXT_OVERHEAD))
		id = pool_add(&table->texts, text, size);
	return id;
}

uint32_t cpu_table_add_task(struct cpu_table *table, struct identity *identity)
{
	if (cpu_table_task(table, table->last_task) == identity)
		return table->last_task;

	bool added;
	void *entry = hashmap_ensure(&table->tasks, &identity, &added);

	if (added)
		identity_ref(identity);
	table->last_task = entry ? hashmap_index(&table->tasks, entry) + 1 : ID_OVERFLOW;
	return table->last_task;
}

static uint32_t give_up_detail(void *keeps_task, enum kind kind, uint32_t id)
{
	return kind == KIND_EVENT || (kind == KIND_TASK && *(bool *)keeps_task) ? id : ID_OVERFLOW;
}

bool cpu_table_add_row(struct cpu_table *table, enum table which, const void *row)
{
	struct hashmap *rows = &table->block.tables[which];
	union any_record plain;
	uint64_t *entry = cpu_table_ensure(table, rows, row, hashmap_hash(row, rows->key_size));
	const uint64_t *addends = row;

	if (entry) {
		for (size_t i = rows->key_size / sizeof(*entry);
		     i < rows->entry_size / sizeof(*entry); i++)
			entry[i] = add_saturating(entry[i], addends[i]);
		return true;
	}

	/* Who it was is the last thing to go. */
	bool keeps_task = rows->count < rows->limit - OVERFLOW_ROWS / 2;

	layout_translate(&table_layouts[which], row, &plain, give_up_detail, &keeps_task);
	if (which == TABLE_SAMPLES && plain.sample.end != STACK_ABSENT)
		plain.sample.end = STACK_TRUNCATED;
	if (which == TABLE_ACCESSES)
		plain.access.space = plain.access.offset = plain.access.data = 0;
	/* If even this fails, the window counts the samples that its rows lack as lost. */
	(void)block_add(&table->block, which, &plain);
	return false;
}

const struct place *cpu_table_frame(const struct cpu_table *table, uint32_t id)
{
	return hashmap_at(&table->frames, id - 1);
}

const struct place *cpu_table_stack(const struct cpu_table *table, uint32_t id, size_t *ret_count)
{
	const struct place *places = pool_get(&table->stacks, id, ret_count);

	*ret_count /= sizeof(*places);
	return places;
}

const struct identity *cpu_table_task(const struct cpu_table *table, uint32_t id)
{
	return *(struct identity **)hashmap_at(&table->tasks, id - 1);
}
