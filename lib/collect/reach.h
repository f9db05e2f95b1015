/* How far around an address its neighbours are located in the same way. */
#pragma once

#include "collect/locate.h"

/* In bytes, not counting the address itself. */
struct reach {
	uint64_t below;
	uint64_t above;
};

/* Something else starts at `boundary`. Both may be of any scale, such as offsets in a file. */
static inline void reach_cut(struct reach *reach, uint64_t position, uint64_t boundary)
{
	reach->below = MIN(reach->below, position - boundary);
	reach->above = MIN(reach->above, boundary - position - 1);
}

static inline void reach_cut_extent(struct reach *reach, uint64_t position, uint64_t start,
				    uint64_t size)
{
	reach_cut(reach, position, start);
	reach_cut(reach, position, start + size);
}

static inline void reach_cut_mappings(struct reach *reach, const struct address_space *space,
				      uint64_t address)
{
	size_t at = address_space_search(space, address);

	if (space && at > 0)
		reach_cut(reach, address, space->mappings[at - 1].end);
	if (space && at < space->count) {
		reach_cut(reach, address, space->mappings[at].start);
		reach_cut(reach, address, space->mappings[at].end);
	}
}
