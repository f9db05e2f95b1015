#include "routes.h"

#include "assets.h"
#include "flame.h"

static const struct asset assets[] = { ASSETS };

const struct verb *const route_verbs[] = {
	&verb_status, &verb_query, &verb_branches,   &verb_memory, &verb_annotate,
	&verb_diff,   &verb_flame, &verb_flame_diff, NULL,
};

/*
 * A verb's new flag is not offered until it is listed here. None may name a file to open, change
 * the kind of output, or keep the verb running.
 */
static const char *const values[] = {
	"since",     "until",     "symbol",   "binary",    "build",      "pid",        "tid",
	"uid",       "cpu",       "comm",     "exe",       "unit",       "cgroup",     "container",
	"pod",       "namespace", "hostname", "mode",      "event",      "by",         "sort",
	"limit",     "show",      "level",    "split",     "base-since", "base-until", "base-build",
	"base-unit", "host",      "label",    "base-host", "base-label", NULL,
};
static const char *const switches[] = { "idle", "precise", "inline", "utc", NULL };

const struct asset *asset_find(const char *path)
{
	for (size_t i = 0; i < ARRAY_SIZE(assets); i++)
		if (streq(assets[i].path, path))
			return &assets[i];
	return NULL;
}

const struct verb *route_find(const char *path)
{
	const char *name = startswith(path, ROUTE_PREFIX);

	for (size_t i = 0; name && route_verbs[i]; i++)
		if (streq(route_verbs[i]->name, name))
			return route_verbs[i];
	return NULL;
}

/* In one word, so that no value can be taken for an option. */
void words_add_option(struct buffer *words, const char *name, const char *value)
{
	buffer_append(words, "--", 2);
	buffer_append(words, name, strlen(name));
	if (value) {
		buffer_append(words, "=", 1);
		buffer_append(words, value, strlen(value));
	}
	buffer_append(words, "", 1);
}

static bool is_listed(const char *const *list, const char *name)
{
	while (*list && !streq(*list, name))
		list++;
	return *list;
}

int words_add_parameter(struct buffer *words, const char *name, const char *value,
			struct error *err)
{
	if (is_listed(values, name))
		words_add_option(words, name, value);
	else if (is_listed(switches, name))
		words_add_option(words, name, value[0] != '\0' ? value : NULL);
	else
		return error_set(err, -EINVAL, "Unknown parameter '%s'", format_excerpt(name).text);
	return 0;
}
