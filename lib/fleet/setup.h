/*
 * Creates what a fleet's database lacks, and applies its expiry. Every server is examined before
 * any is changed, and running it again completes a run that was cut short.
 */
#pragma once

#include "fleet/schema.h"

#define FLEET_KEEP_DAYS_DEFAULT 90
#define FLEET_KEEP_DAYS_MAX 3650

struct fleet_setup {
	struct fleet_client *const *clients; /* one, or without replication one for each shard */
	size_t n_clients;
	struct fleet_layout layout;
	uint32_t keep_days; /* 0 leaves it as it is */
	const struct notifier *notifier;
};

struct fleet_outcome {
	struct fleet_info info;
	bool created;
	bool expires_itself; /* otherwise only this function drops old days */
	bool has_roles;
	uint64_t dropped_partitions;
};

int fleet_set_up(const struct fleet_setup *setup, struct fleet_outcome *ret, struct error *err);
