/*
 * A bounded amount that several owners draw on. The first half goes to whoever asks; the second
 * only to those who have little, so that no one owner can crowd the others out.
 */
#pragma once

#include "base/hashmap.h"

struct quota {
	size_t limit;
	size_t used;
	struct hashmap owners;
	uint32_t last; /* a guess at the index of the next to ask */
};

struct quota quota_make(size_t limit);
void quota_deinit(struct quota *quota);

bool quota_take(struct quota *quota, uint32_t owner, size_t amount);
void quota_return(struct quota *quota, uint32_t owner, size_t amount);

/* Whether anyone would get that much more. */
static inline bool quota_is_ample(const struct quota *quota, size_t amount)
{
	return quota->used + amount <= quota->limit / 2;
}
