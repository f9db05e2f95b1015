/* The hosts of a fleet, and when each was last heard of. */
#pragma once

#include "base/clock.h"
#include "fleet/extent.h"
#include "fleet/names.h"

/* A host that has sent nothing for so long is taken to be gone for good. */
#define FLEET_HOSTS_SPAN (7 * USEC_PER_DAY)

struct fleet_host {
	struct fleet_machine {
		uint32_t hostname; /* string */
		uint32_t machine_id;
	} key;
	uint32_t host;    /* its latest description */
	int64_t until;    /* the end of its latest block, by its own clock */
	int64_t received; /* when it last sent one, by the server's */
};

/* Must not move. Starts zeroed. */
struct fleet_hosts {
	struct fleet_client *client;
	struct fleet_extent extent;
	struct names names;
	struct hashmap hosts; /* of struct fleet_host */
	/* Blocks of the last day that two shards have, and that so count twice. */
	uint64_t doubled;
};

void fleet_hosts_deinit(struct fleet_hosts *hosts);
int fleet_hosts_load(struct fleet_hosts *hosts, const struct fleet_address *address,
		     struct error *err);
