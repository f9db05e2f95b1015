/* What a fleet holds, as of one moment. */
#pragma once

#include "fleet/client.h"
#include "profile/block.h"

struct fleet_extent {
	uint32_t now;         /* the server's clock, in seconds */
	struct interval time; /* both 0 if it holds nothing */
};

/* Also checks that the tables are of a version that this release reads. */
int fleet_measure(struct fleet_client *client, struct fleet_extent *ret, struct error *err);
