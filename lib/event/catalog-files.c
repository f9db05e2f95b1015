/*
 * perf's names for vendor events, from the kernel's tools/perf/pmu-events. For each architecture,
 * mapfile.csv maps CPU ids to a folder of JSON files, each an array of events. On Arm an event may
 * refer by "ArchStdEvent" to one in the JSON files beside mapfile.csv.
 */
#include <ctype.h>
#include <json-c/json.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/parse.h"
#include "event/catalog.h"

#define MAPFILE "mapfile.csv"
#define FILE_SIZE_MAX (32 * MIB)
/* json-c takes up to a kilobyte for a value of two bytes. */
#define JSON_VALUES_MAX 250000
#define PATTERN_BYTES_MAX 256
#define PATTERN_REPEATS_MAX 4

DEFINE_CLEANUP(json_object, json_object_put)

struct reader {
	struct catalog *catalog;
	char architecture[PATH_MAX]; /* the folder with mapfile.csv */
	json_object *standard;       /* the architecture's events, by key */
};

/* One event, with what it inherits. */
struct definition {
	json_object *own;
	json_object *standard;
	const char *bad_key; /* the first whose value is not understood */
};

typedef int (*event_visitor)(struct reader *reader, json_object *event, struct error *err);

/* The caller frees `ret`. A byte order mark is blanked. */
static int read_text(const char *folder, const char *name, char **ret, struct error *err)
{
	char path[2 * PATH_MAX];
	struct stat status;
	int r;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
		return error_set(err, -EBADMSG, "%s is not a regular file", path);
	r = file_read(AT_FDCWD, path, FILE_SIZE_MAX, ret, NULL);
	if (r < 0)
		return error_set(err, -EIO, "Cannot read %s: %s", path,
				 r == -EFBIG ? "it is larger than 32 MiB" : strerror(-r));
	memset(*ret, ' ', byte_order_mark_length(*ret));
	return 0;
}

static size_t count_any(const char *text, const char *characters)
{
	size_t count = 0;

	for (; (text = strpbrk(text, characters)); text++)
		count++;
	return count;
}

static int visit_file(struct reader *reader, const char *folder, const char *name,
		      event_visitor visit, struct error *err)
{
	CLEANUP(json_object_putp) json_object *events = NULL;
	enum json_tokener_error problem;
	AUTO_FREE char *text = NULL;
	int r = read_text(folder, name, &text, err);

	if (r < 0)
		return r;
	if (count_any(text, ",[{") > JSON_VALUES_MAX)
		return error_set(err, -E2BIG, "%s/%s has more than %d commas and opening brackets",
				 folder, name, JSON_VALUES_MAX);
	events = json_tokener_parse_verbose(text, &problem);
	if (!events)
		return error_set(err, -EBADMSG, "%s/%s is not valid JSON: %s", folder, name,
				 json_tokener_error_desc(problem));
	/* Such as metricgroups.json. */
	if (!json_object_is_type(events, json_type_array))
		return 0;
	for (size_t i = 0; r >= 0 && i < json_object_array_length(events); i++)
		r = visit(reader, json_object_array_get_idx(events, i), err);
	return r < 0 ? error_set(err, r, "%s/%s: %s", folder, name, err->message) : 0;
}

static int is_json(const struct dirent *entry)
{
	return entry->d_name[0] != '.' && endswith(entry->d_name, ".json");
}

static int visit_folder(struct reader *reader, const char *folder, event_visitor visit,
			struct error *err)
{
	struct dirent **files = NULL;
	int count = scandir(folder, &files, is_json, alphasort), r = 0;

	if (count < 0)
		return error_set(err, -EIO, "Cannot read %s: %s", folder, strerror(errno));
	for (int i = 0; i < count; i++) {
		if (r >= 0)
			r = visit_file(reader, folder, files[i]->d_name, visit, err);
		free(files[i]);
	}
	free(files);
	return r;
}

static const char *text_of(json_object *event, const char *key)
{
	json_object *value = NULL;

	json_object_object_get_ex(event, key, &value);
	return json_object_get_string(value);
}

static const char *field(const struct definition *event, const char *key)
{
	return text_of(event->own, key) ?: text_of(event->standard, key);
}

/* 0 if it is absent. Of a list such as "0xB7, 0xBB" any will do, as the kernel picks a free one. */
static uint64_t number(struct definition *event, const char *key, uint64_t max)
{
	const char *text = field(event, key) ?: "0";
	uint64_t value;
	char *end;

	text += strspn(text, " ");
	errno = 0;
	value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	end += strspn(end, " ");
	if (!isdigit((unsigned char)*text) || errno != 0 || (*end && *end != ',') || value > max)
		event->bad_key = event->bad_key ?: key;
	return value;
}

/* The files number these by their fixed counter, but the kernel knows them by other codes. */
static void encode_fixed(const char *name, uint64_t *config)
{
	static const struct {
		const char *name;
		uint64_t config;
	} fixed[] = {
		{ "inst_retired.any", 0xc0 },      { "inst_retired.any_p", 0xc0 },
		{ "cpu_clk_unhalted.ref", 0x300 }, { "cpu_clk_unhalted.thread", 0x3c },
		{ "cpu_clk_unhalted.core", 0x3c }, { "cpu_clk_unhalted.thread_any", 0x20003c },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		if (streq(name, fixed[i].name))
			*config = fixed[i].config;
}

/* The layout is that of the event select register, which AMD and Intel extend in their own ways. */
static void encode_x86(struct definition *event, bool amd, struct catalog_entry *entry)
{
	uint64_t code = number(event, "EventCode", amd ? 0xfff : 0xff);
	uint64_t mask = number(event, "UMask", amd ? 0xff : 0xffff);

	mask |= number(event, "UMaskExt", amd ? 0 : 0xff) << 8;
	entry->config = (code & 0xff) | (code >> 8) << 32 | (mask & 0xff) << 8 | (mask >> 8) << 40;
	entry->config |= number(event, "EdgeDetect", 1) << 18;
	entry->config |= number(event, "AnyThread", 1) << 21;
	entry->config |= number(event, "Invert", 1) << 23;
	entry->config |= number(event, "CounterMask", 0xff) << 24;
	entry->config |= number(event, "Equal", 1) << 36;
	encode_fixed(entry->name, &entry->config);

	switch (number(event, "MSRIndex", UINT32_MAX)) {
	case 0:
		break;
	case 0x1a6: /* offcore_rsp */
	case 0x1a7:
	case 0x3f6: /* ldlat */
	case 0x3f7: /* frontend */
		entry->config1 = number(event, "MSRValue", UINT64_MAX);
		break;
	default:
		event->bad_key = "MSRIndex";
	}
}

static void encode(const struct machine *machine, struct definition *event,
		   struct catalog_entry *entry)
{
	if (cpu_is_arm(&machine->cpu))
		entry->config = number(event, "EventCode", 0xffff);
	else
		encode_x86(event, machine_is_amd(machine), entry);
	if (field(event, "ConfigCode"))
		entry->config = number(event, "ConfigCode", UINT64_MAX);
	/* Only Intel's fixed counters go without a code. */
	else if (!field(event, "EventCode") && !field(event, "UMask"))
		event->bad_key = "EventCode";
	number(event, "ExtSel", 0);
	if (field(event, "Filter"))
		event->bad_key = "Filter";
}

static const char *keep(struct reader *reader, const char *text)
{
	return arena_copy(&reader->catalog->strings, text, strlen(text));
}

static int add_standard_event(struct reader *reader, json_object *event, struct error *err)
{
	const char *name = text_of(event, "EventName") ?: text_of(event, "MetricName");
	char key[EVENT_NAME_MAX];

	if (!name)
		return 0;
	snprintf(key, sizeof(key), "%s", name);
	catalog_key(key);
	if (json_object_object_add(reader->standard, key, event) < 0)
		return error_oom(err);
	json_object_get(event);
	return 0;
}

static int add_event(struct reader *reader, json_object *own, struct error *err)
{
	const char *reference = text_of(own, "ArchStdEvent"), *unit;
	struct definition event = { .own = own };
	char name[EVENT_NAME_MAX], description[2048];
	struct catalog_entry entry = { .name = name,
				       .description = description,
				       .source = SOURCE_FILES };

	snprintf(name, sizeof(name), "%s", reference ?: "");
	catalog_key(name);
	if (reference && !json_object_object_get_ex(reader->standard, name, &event.standard))
		return error_set(err, -EBADMSG, "the JSON files beside " MAPFILE " lack %s", name);
	snprintf(name, sizeof(name), "%s",
		 field(&event, "EventName") ?: field(&event, "MetricName") ?: "");
	if (!name[0])
		return 0;
	catalog_key(name);
	snprintf(description, sizeof(description), "%s%s",
		 field(&event, "BriefDescription") ?: field(&event, "PublicDescription") ?: "",
		 streq(field(&event, "PEBS") ?: "", "2") ? " (must be precise: add :pp)" : "");
	unit = field(&event, "Unit") ?: "cpu";

	if (!field(&event, "EventName")) {
		entry.refusal = "it is a metric, which perf computes from several events";
	} else if (!streq(unit, "cpu") && !startswith(unit, "cpu_")) {
		entry.refusal = "it is an uncore event, which belongs to no CPU or task";
	} else {
		struct error refusal;

		encode(reader->catalog->machine, &event, &entry);
		if (event.bad_key) {
			error_format(&refusal,
				     "the event files give it a value of %s that pmud "
				     "cannot encode",
				     event.bad_key);
			if (!(entry.refusal = keep(reader, refusal.message)))
				return error_oom(err);
		}
		if (!streq(unit, "cpu") && !(entry.unit = keep(reader, unit)))
			return error_oom(err);
	}
	return catalog_add(reader->catalog, &entry, err);
}

static int find_architecture(struct reader *reader, const char *folder, struct error *err)
{
	static const char *const parents[] = { "", "arch/", "tools/perf/pmu-events/arch/" };
	const char *name = cpu_is_arm(&reader->catalog->machine->cpu) ? "arm64" : "x86";
	char *path = reader->architecture, mapfile[PATH_MAX + sizeof(MAPFILE) + 1];

	if (access(folder, X_OK) < 0 && errno != EACCES)
		return error_set(err, -EIO, "Cannot read %s: %s", folder, strerror(errno));
	for (size_t i = 0; i <= ARRAY_SIZE(parents); i++) {
		if (i == 0)
			snprintf(path, PATH_MAX, "%s", folder);
		else
			snprintf(path, PATH_MAX, "%s/%s%s", folder, parents[i - 1], name);
		snprintf(mapfile, sizeof(mapfile), "%s/" MAPFILE, path);
		/* Reading it will tell of a lack of permission. */
		if (access(mapfile, F_OK) == 0 || errno == EACCES)
			return 0;
	}
	return error_set(err, -EINVAL,
			 "%s holds no " MAPFILE " for %s; give the kernel's tools/perf/pmu-events",
			 folder, name);
}

static char *next_column(char **line)
{
	char *column = *line ? strsep(line, ",") : NULL;

	if (!column)
		return NULL;
	column += strspn(column, " \t");
	for (size_t end = strlen(column); end > 0 && isblank((unsigned char)column[end - 1]); end--)
		column[end - 1] = '\0';
	return column;
}

/* regcomp() takes exponential time and memory over counts, back-references and nested repeats. */
static bool is_simple(const char *pattern)
{
	return strlen(pattern) <= PATTERN_BYTES_MAX && !strpbrk(pattern, "{\\") &&
	       count_any(pattern, "*+?^$") <= PATTERN_REPEATS_MAX;
}

/* The columns are: pattern, version, folder, kind. The first match counts; `ret` is NULL if none.
 */
static int find_model_folder(char *mapfile, const struct cpu_identity *cpu, const char **ret,
			     struct error *err)
{
	while (mapfile) {
		char *line = strsep(&mapfile, "\r\n");
		const char *pattern = next_column(&line), *folder;

		next_column(&line);
		folder = next_column(&line);
		if (!folder || !*folder || *pattern == '#')
			continue;
		if (!is_simple(pattern))
			return error_set(err, -E2BIG, MAPFILE ": the pattern \"%s\" is too complex",
					 format_excerpt(pattern).text);
		if (cpu_matches(cpu, pattern)) {
			*ret = folder;
			return 0;
		}
	}
	*ret = NULL;
	return 0;
}

/*
 * mapfile.csv gives all of an AMD family's unlisted models to its newest generation, so files older
 * than the CPU would hand Zen 3's codes to Zen 4.
 */
static bool is_of_other_model(const struct catalog *catalog, const char *folder)
{
	const struct cpu_model *named = cpu_model_named(folder);

	return machine_is_amd(catalog->machine) && named && named != catalog->model;
}

static int read_model(struct reader *reader, const char *folder, struct error *err)
{
	struct catalog *catalog = reader->catalog;
	const struct cpu_identity *cpu = &catalog->machine->cpu;
	AUTO_FREE char *mapfile = NULL;
	char path[2 * PATH_MAX];
	const char *model = NULL;
	int r = find_architecture(reader, folder, err);

	if (r >= 0)
		r = read_text(reader->architecture, MAPFILE, &mapfile, err);
	if (r >= 0)
		r = find_model_folder(mapfile, cpu, &model, err);
	if (r < 0)
		return r;
	if (!model || is_of_other_model(catalog, model)) {
		error_format(&catalog->gap,
			     "%s has no events for %s, so use a newer kernel's pmu-events folder",
			     folder, catalog->model ? catalog->model->name : cpu_id(cpu).text);
		return 0;
	}
	catalog->gap.message[0] = '\0';
	snprintf(path, sizeof(path), "%s/%s", reader->architecture, model);
	r = visit_folder(reader, reader->architecture, add_standard_event, err);
	return r < 0 ? r : visit_folder(reader, path, add_event, err);
}

int catalog_add_files(struct catalog *catalog, const char *folder, struct error *err)
{
	CLEANUP(json_object_putp) json_object *standard = json_object_new_object();
	struct reader reader = { .catalog = catalog, .standard = standard };
	struct error cause;
	int r = standard ? read_model(&reader, folder, &cause) : error_oom(&cause);

	return r < 0 ? error_set(err, r, "Event files: %s", cause.message) : 0;
}
