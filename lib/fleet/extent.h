/* What a fleet holds, as of one moment. */
#pragma once

#include "base/clock.h"
#include "fleet/client.h"
#include "profile/block.h"

struct fleet_extent {
	uint32_t now;         /* the server's clock, in seconds */
	struct interval time; /* both 0 if it holds nothing */
};

/* Only a host whose clock is wrong has blocks that end after this. */
static inline int64_t fleet_future(const struct fleet_extent *extent)
{
	return extent->now * USEC_PER_SEC + 10 * USEC_PER_MINUTE;
}

/* Also checks that the tables are of a version that this release reads. */
int fleet_measure(struct fleet_client *client, struct fleet_extent *ret, struct error *err);
