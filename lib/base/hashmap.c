#include "base/hashmap.h"

#include <sys/random.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/hashmap-inline.h"

static uint64_t seed;
uint64_t hashmap_seeds[2];

__attribute__((constructor)) static void choose_seed(void)
{
	/* Early in boot there may be no entropy yet; the maps work with any seed. */
	if (getrandom(&seed, sizeof(seed), GRND_NONBLOCK) < 0)
		seed = (uintptr_t)&seed;
	for (size_t i = 0; i < ARRAY_SIZE(hashmap_seeds); i++)
		hashmap_seeds[i] = hash_bytes(&i, sizeof(i));
}

uint64_t hash_bytes(const void *data, size_t size)
{
	return XXH3_64bits_withSeed(data, size, seed);
}

struct hashmap hashmap_make(size_t key_size, size_t entry_size, uint32_t limit)
{
	return (struct hashmap){
		.key_size = key_size,
		.entry_size = entry_size,
		.limit = MIN(limit, HASHMAP_LIMIT_MAX),
	};
}

void hashmap_deinit(struct hashmap *map)
{
	free(map->entries);
	free(map->slots);
	*map = hashmap_make(map->key_size, map->entry_size, map->limit);
}

/* Most keys are a few words, for which a call would cost more than the comparison. */
static bool same_key(const uint8_t *a, const uint8_t *b, size_t size)
{
	for (; size >= sizeof(uint64_t); size -= sizeof(uint64_t))
		if (memcmp(a + size - sizeof(uint64_t), b + size - sizeof(uint64_t),
			   sizeof(uint64_t)) != 0)
			return false;
	return size == 0 || memcmp(a, b, size) == 0;
}

/* The slot that holds the key, or the free one where it belongs. */
static __always_inline struct hashmap_slot *probe(const struct hashmap *map, const void *key,
						  uint32_t hash)
{
	uint32_t mask = map->n_slots - 1;

	for (uint32_t i = hash & mask;; i = (i + 1) & mask) {
		struct hashmap_slot *slot = &map->slots[i];

		if (slot->number == 0)
			return slot;
		if (slot->hash == hash &&
		    same_key(hashmap_at(map, slot->number - 1), key, map->key_size))
			return slot;
	}
}

static struct hashmap_slot *slot_of(const struct hashmap *map, const void *key)
{
	return probe(map, key, hashmap_hash(key, map->key_size));
}

static void place(struct hashmap_slot *slots, uint32_t n_slots, struct hashmap_slot slot)
{
	uint32_t i = slot.hash & (n_slots - 1);

	while (slots[i].number != 0)
		i = (i + 1) & (n_slots - 1);
	slots[i] = slot;
}

/* A fresh page that is read before it is written faults twice, so those that will be used are
 * cleared. */
static struct hashmap_slot *new_slots(uint32_t n_slots, uint32_t expected)
{
	if (expected < n_slots / 256)
		return calloc(n_slots, sizeof(struct hashmap_slot));

	struct hashmap_slot *slots = reallocarray(NULL, n_slots, sizeof(*slots));

	/* The compiler would turn memset() back into calloc(). */
	if (slots)
		explicit_bzero(slots, n_slots * sizeof(*slots));
	return slots;
}

static bool resize(struct hashmap *map, uint32_t n_slots, uint32_t expected)
{
	AUTO_FREE struct hashmap_slot *slots = new_slots(n_slots, expected);
	uint8_t *entries = slots ? reallocarray(map->entries, n_slots / 2, map->entry_size) : NULL;

	if (!entries)
		return false;
	for (uint32_t old = 0; map->slots && old < map->n_slots; old++)
		if (map->slots[old].number != 0)
			place(slots, n_slots, map->slots[old]);
	for (uint32_t i = 0; !map->slots && i < map->count; i++) {
		uint32_t hash = hashmap_hash(entries + (size_t)i * map->entry_size, map->key_size);

		place(slots, n_slots, (struct hashmap_slot){ .hash = hash, .number = i + 1 });
	}
	free(map->slots);
	map->slots = TAKE_PTR(slots);
	map->entries = entries;
	map->n_slots = n_slots;
	return true;
}

bool hashmap_restore(struct hashmap *map)
{
	return map->slots || resize(map, MAX(map->n_slots, 16), map->count);
}

void hashmap_expect(struct hashmap *map, uint32_t count)
{
	uint32_t n_slots = MAX(map->n_slots, 16);

	while (n_slots / 2 < MIN(count, map->limit))
		n_slots *= 2;
	if (count > 0 && n_slots > map->n_slots)
		(void)resize(map, n_slots, count);
}

void *hashmap_find(const struct hashmap *map, const void *key)
{
	for (uint32_t i = 0; !map->slots && i < map->count; i++)
		if (memcmp(hashmap_at(map, i), key, map->key_size) == 0)
			return hashmap_at(map, i);

	const struct hashmap_slot *slot = map->slots ? slot_of(map, key) : NULL;

	return slot && slot->number != 0 ? hashmap_at(map, slot->number - 1) : NULL;
}

void *hashmap_ensure(struct hashmap *map, const void *key, bool *ret_added)
{
	return hashmap_ensure_hashed(map, key, hashmap_hash(key, map->key_size), ret_added);
}

void *hashmap_ensure_hashed(struct hashmap *map, const void *key, uint32_t hash, bool *ret_added)
{
	if (ret_added)
		*ret_added = false;
	if (!hashmap_restore(map))
		return NULL;

	struct hashmap_slot *slot = probe(map, key, hash);

	if (slot->number != 0)
		return hashmap_at(map, slot->number - 1);
	if (map->count >= map->limit)
		return NULL;
	if (map->count == map->n_slots / 2) {
		if (!resize(map, map->n_slots * 2, map->count))
			return NULL;
		slot = probe(map, key, hash);
	}

	uint8_t *entry = hashmap_at(map, map->count++);

	memcpy(entry, key, map->key_size);
	memset(entry + map->key_size, 0, map->entry_size - map->key_size);
	*slot = (struct hashmap_slot){ .hash = hash, .number = map->count };
	if (ret_added)
		*ret_added = true;
	return entry;
}

void hashmap_truncate(struct hashmap *map, uint32_t count)
{
	free(TAKE_PTR(map->slots));
	map->count = count;
}

void *hashmap_append(struct hashmap *map, uint32_t count)
{
	uint32_t before = map->count, n_slots = MAX(map->n_slots, 16);

	if (count > map->limit - before)
		return NULL;
	hashmap_truncate(map, before);
	while (n_slots / 2 < before + count)
		n_slots *= 2;
	if (n_slots != map->n_slots) {
		uint8_t *entries = reallocarray(map->entries, n_slots / 2, map->entry_size);

		if (!entries)
			return NULL;
		map->entries = entries;
		map->n_slots = n_slots;
	}
	map->count += count;
	return hashmap_at(map, before);
}

/* Frees a slot and moves later ones back over it, so that no probe ends early. */
static void free_slot(struct hashmap *map, uint32_t hole)
{
	uint32_t mask = map->n_slots - 1;

	for (uint32_t i = (hole + 1) & mask; map->slots[i].number != 0; i = (i + 1) & mask) {
		uint32_t from_home = (i - map->slots[i].hash) & mask;

		if (from_home >= ((i - hole) & mask)) {
			map->slots[hole] = map->slots[i];
			hole = i;
		}
	}
	map->slots[hole].number = 0;
}

void hashmap_remove(struct hashmap *map, void *entry)
{
	void *last = hashmap_at(map, map->count - 1);

	if (map->slots)
		free_slot(map, slot_of(map, entry) - map->slots);
	if (map->slots && entry != last)
		slot_of(map, last)->number = hashmap_index(map, entry) + 1;
	memmove(entry, last, map->entry_size);
	map->count--;
	/* Failing to shrink leaves the map as it was, which is harmless. */
	if (map->n_slots > 64 && map->count < map->n_slots / 16)
		(void)resize(map, map->n_slots / 2, map->count);
}
