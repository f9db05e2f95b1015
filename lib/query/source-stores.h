/* Several stores as one source, in which each window counts once. */
#pragma once

#include "query/source.h"

/* As source_open_store(), which one path comes to. Fails if any does. The paths are borrowed. */
int source_open_stores(const char *const *paths, size_t count, const struct notifier *notifier,
		       struct source **ret, struct error *err);
