/*
 * A lookup in steps, for the few loops that do little else. With constant sizes it compiles to a
 * few instructions, and the cache misses of several keys can overlap.
 */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/hashmap.h"

/* Linear probing over slots that keep the hash, so that a miss rarely touches an entry. */
struct hashmap_slot {
	uint32_t hash;
	uint32_t number; /* the entry's index plus one; zero marks a free slot */
};

extern uint64_t hashmap_seed;

static __always_inline __attribute__((flatten)) uint32_t hashmap_hash(const void *key, size_t size)
{
	return XXH3_64bits_withSeed(key, size, hashmap_seed);
}

static inline void hashmap_prefetch(const struct hashmap *map, uint32_t hash)
{
	if (map->slots)
		__builtin_prefetch(&map->slots[hash & (map->n_slots - 1)]);
}

/* One more than the index of the first entry with that hash, whose key may yet differ; or 0. */
static inline uint32_t hashmap_candidate(const struct hashmap *map, uint32_t hash)
{
	if (!map->slots)
		return 0;
	for (uint32_t i = hash;; i++) {
		struct hashmap_slot slot = map->slots[i & (map->n_slots - 1)];

		if (slot.hash == hash || slot.number == 0)
			return slot.number;
	}
}

/* hashmap_ensure() for a key whose hash is known. */
void *hashmap_ensure_hashed(struct hashmap *map, const void *key, uint32_t hash, bool *ret_added);
