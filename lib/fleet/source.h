/* A fleet as the source of a query. ClickHouse filters and sums, and the sums become blocks. */
#pragma once

#include "fleet/client.h"
#include "query/source.h"

/* Scans leave out the blocks that arrive after this call. */
int source_open_fleet(const struct fleet_address *address, const struct notifier *notifier,
		      struct source **ret, struct error *err);
