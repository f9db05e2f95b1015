/*
 * A lookup in steps, for the few loops that do little else. With constant sizes it compiles to a
 * few instructions, and the cache misses of several keys can overlap.
 */
#pragma once

#include "base/hashmap.h"

/* Linear probing over slots that keep the hash, so that a miss rarely touches an entry. */
struct hashmap_slot {
	uint32_t hash;
	uint32_t number; /* the entry's index plus one; zero marks a free slot */
};

/* Keys of whole words, up to this size, are hashed in line. */
#define HASHMAP_WORDS_MAX (8 * sizeof(uint64_t))

extern uint64_t hashmap_seeds[2];

/* One multiplication for two words, each hidden by a seed, and one to spread the result. */
static __always_inline uint32_t hashmap_hash(const void *key, size_t size)
{
	uint64_t hash = hashmap_seeds[0];

	if (size > HASHMAP_WORDS_MAX || size % sizeof(uint64_t) != 0)
		return hash_bytes(key, size);
	for (size_t at = 0; at < size; at += 2 * sizeof(uint64_t)) {
		uint64_t first, second = 0;

		memcpy(&first, (const uint8_t *)key + at, sizeof(first));
		if (at + sizeof(first) < size)
			memcpy(&second, (const uint8_t *)key + at + sizeof(first), sizeof(second));
		first ^= hash;
		second ^= hashmap_seeds[1];
		hash = (first * second) ^ (uint64_t)((unsigned __int128)first * second >> 64);
	}
	return hash * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

/* These two need an index: see hashmap_restore(). */
static inline void hashmap_prefetch(const struct hashmap *map, uint32_t hash)
{
	__builtin_prefetch(&map->slots[hash & (map->n_slots - 1)]);
}

/* One more than the index of the first entry with that hash, whose key may yet differ; or 0. */
static inline uint32_t hashmap_candidate(const struct hashmap *map, uint32_t hash)
{
	for (uint32_t i = hash;; i++) {
		struct hashmap_slot slot = map->slots[i & (map->n_slots - 1)];

		if (LIKELY(slot.hash == hash) || slot.number == 0)
			return slot.number;
	}
}

/* hashmap_ensure() for a key whose hash is known. */
void *hashmap_ensure_hashed(struct hashmap *map, const void *key, uint32_t hash, bool *ret_added);
