/*
 * The one hash map. An entry is a struct that starts with its key; keys are compared as bytes, so
 * they must have no padding. Entries lie in one array in the order of insertion, which makes an
 * entry's index a dense id. Adding or removing an entry may move the others.
 */
#pragma once

#include "base/macro.h"

struct hashmap {
	uint8_t *entries;
	struct hashmap_slot *slots; /* the index, which hashmap_append() gives up */
	uint32_t count;
	uint32_t n_slots; /* zero or a power of two; there is room for half as many entries */
	uint32_t limit;
	uint16_t key_size;
	uint16_t entry_size;
};

#define HASHMAP_LIMIT_MAX (UINT32_C(1) << 30)

/* An empty map that will hold at most `limit` entries. Allocates nothing. */
struct hashmap hashmap_make(size_t key_size, size_t entry_size, uint32_t limit);

/* Frees the entries and leaves the map empty and usable. */
void hashmap_deinit(struct hashmap *map);

void *hashmap_find(const struct hashmap *map, const void *key);

/*
 * Finds the entry, or adds one that is zero after its key. NULL if the map is at its limit or
 * memory ran out. `ret_added` may be NULL.
 */
void *hashmap_ensure(struct hashmap *map, const void *key, bool *ret_added);

/*
 * Adds `count` uninitialised entries without hashing, for keys that are known to be new or never
 * looked up. NULL as above. Until the next hashmap_ensure() the map has no index, which saves its
 * memory, and hashmap_find() is slow.
 */
void *hashmap_append(struct hashmap *map, uint32_t count);

/* Builds the index if there is none. False if memory ran out. */
bool hashmap_restore(struct hashmap *map);

/* Makes room for that many entries in all, if there is memory, which saves growing in steps. */
void hashmap_expect(struct hashmap *map, uint32_t count);

/* Keeps the first `count` entries and their memory, and gives up the index in the same way. */
void hashmap_truncate(struct hashmap *map, uint32_t count);

/* The last entry takes the removed one's place: to remove while iterating, go backwards. */
void hashmap_remove(struct hashmap *map, void *entry);

/* Seeded afresh in each process, since local users choose many of the keys. */
uint64_t hash_bytes(const void *data, size_t size);

static inline void *hashmap_at(const struct hashmap *map, uint32_t index)
{
	return map->entries + (size_t)index * map->entry_size;
}

static inline uint32_t hashmap_index(const struct hashmap *map, const void *entry)
{
	return ((const uint8_t *)entry - map->entries) / map->entry_size;
}

/* HASHMAP_FOREACH(const struct row, row, &map) { ... } */
#define HASHMAP_FOREACH(type, entry, map)                                                   \
	for (type *entry = (void *)(map)->entries; /* NOLINT(bugprone-macro-parentheses) */ \
	     (entry) && (void *)(entry) != hashmap_at(map, (map)->count);                   \
	     (entry) = (void *)((const uint8_t *)(entry) + (map)->entry_size))
