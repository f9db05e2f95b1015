/* The statements of schema/clickhouse, and the table in which a fleet describes itself. */
#pragma once

#include "fleet/client.h"

#define FLEET_SCHEMA_VERSION 1

struct fleet_info {
	uint32_t version;
	uint64_t id;        /* the same on all servers; a database that is made anew gets another */
	uint32_t keep_days; /* whole UTC days before today; older ones may be partly gone */
};

/*
 * One cheap query, which asks no other shard. -ENOENT for a database that is not set up, and
 * -EPROTONOSUPPORT for one of a newer version.
 */
int fleet_describe(struct fleet_client *client, struct fleet_info *ret, struct error *err);

struct fleet_layout {
	const char *cluster; /* an identifier, or NULL for one server */
	bool replicated;
};

enum fleet_script {
	FLEET_SCRIPT_TABLES,
	FLEET_SCRIPT_CLUSTER,
	FLEET_SCRIPT_GRANTS,
};

int fleet_run_script(struct fleet_client *client, const struct fleet_layout *layout,
		     enum fleet_script script, struct error *err);

/* Runs statements that each end in ';', with the same ${words} as the scripts. */
int fleet_run(struct fleet_client *client, const struct fleet_layout *layout, struct error *err,
	      const char *format, ...) PRINTF(4, 5);
