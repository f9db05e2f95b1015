/* Finds the configuration files, and reads them in order. */
#include <ctype.h>
#include <ini.h>

#include "base/array.h"
#include "base/file.h"
#include "base/parse.h"
#include "config/keys.h"

#define MAIN_FILE "/etc/pmud/pmud.conf"
#define FILE_BYTES_MAX MIB
#define LINE_BYTES_MAX 16384

/* Of drop-ins with one name, only that in the earliest folder counts. */
static const char *const drop_in_owners[] = {
	MAIN_FILE,
	"/run/pmud/pmud.conf",
	"/usr/local/lib/pmud/pmud.conf",
	"/usr/lib/pmud/pmud.conf",
};

struct parser {
	struct config *config;
	const char *path;
	char *rest;
	int line;
	int result; /* the first failure, after which no line is read */
	struct error error;
};

static char *trim(char *text)
{
	char *end = text + strlen(text);

	while (end > text && isspace((unsigned char)end[-1]))
		*--end = '\0';
	return text + strspn(text, " \t");
}

/* inih tells of a section only with its first key, and ignores what follows the bracket. */
static int check_heading(char *line, struct error *err)
{
	char *close = strchr(line, ']');

	if (!close || !strchr("#;", *trim(close + 1)))
		return error_set(err, -EINVAL, "expected [Section] on a line of its own");
	*close = '\0';

	char *name = trim(line + 1);
	size_t length = strlen(name);
	int r = config_check_section(name, err);

	memmove(line + 1, name, length + 1);
	memcpy(line + 1 + length, "]", 2);
	return r;
}

/* Lines go to inih without their indentation, which it would take for a continuation. */
static char *next_line(char *out, int size, void *userdata)
{
	struct parser *parser = userdata;
	char *line = parser->result < 0 ? NULL : strsep(&parser->rest, "\n");

	if (!line)
		return NULL;
	parser->line++;
	line = trim(line);
	if (strchr(line, '\r'))
		parser->result = error_set(&parser->error, -EINVAL,
					   "stray carriage return; end lines with LF or CRLF");
	else if (line[0] == '#' || line[0] == ';')
		line[0] = '\0';
	else if (strlen(line) > LINE_BYTES_MAX)
		parser->result = error_set(&parser->error, -E2BIG,
					   "the line is longer than %d bytes", LINE_BYTES_MAX);
	else if (line[0] == '[')
		parser->result = check_heading(line, &parser->error);
	if (parser->result < 0)
		return NULL;
	snprintf(out, size, "%s\n", line);
	return out;
}

static int assign(struct config *config, const char *section, const char *key, const char *value,
		  struct error *err)
{
	if (section[0] == '\0')
		return error_set(err, -EINVAL,
				 "\"%s\" comes before any section, such as [Sampling]",
				 format_excerpt(key).text);

	int r = config_check_key(section, key, err);

	if (r < 0)
		return r;
	if (value[0] == '"' || value[0] == '\'')
		return error_set(err, -EINVAL, "%s: write the value without quotes", key);
	/* inih leaves a comment that follows an empty value. */
	r = config_set(config, section, key, strchr("#;", value[0]) ? "" : value, err);
	return r < 0 ? error_set(err, r, "%s: %s", key, err->message) : 0;
}

static int remember(struct parser *parser, const char *key, const char *value)
{
	struct config *config = parser->config;
	struct config_line *line;

	if (!ARRAY_RESERVE(config->lines, config->lines_capacity, config->n_lines + 1))
		return error_oom(&parser->error);
	line = &config->lines[config->n_lines++];
	*line = (struct config_line){ .key = strdup(key), .value = strdup(value) };
	if (asprintf(&line->place, "%s:%d", parser->path, parser->line) < 0)
		line->place = NULL;
	return line->place && line->key && line->value ? 0 : error_oom(&parser->error);
}

static int on_assignment(void *userdata, const char *section, const char *key, const char *value)
{
	struct parser *parser = userdata;

	parser->result = assign(parser->config, section, key, value, &parser->error);
	if (parser->result >= 0)
		parser->result = remember(parser, key, value);
	return parser->result >= 0;
}

static int parse(struct config *config, const char *path, char *text, struct error *err)
{
	struct parser parser = {
		.config = config,
		.path = path,
		.rest = text + byte_order_mark_length(text),
	};

	ini_max_line = LINE_BYTES_MAX + 3;
	ini_inline_comment_prefixes = "#;";
	ini_stop_on_first_error = true;

	int line = ini_parse_stream(next_line, &parser, on_assignment, &parser);

	if (parser.result < 0)
		return error_set(err, parser.result, "%s:%d: %s", path, parser.line,
				 parser.error.message);
	if (line < 0)
		return error_oom(err);
	if (line > 0)
		return error_set(err, -EINVAL,
				 "%s:%d: expected Key=Value, [Section] or a # comment", path,
				 parser.line);
	return 0;
}

static int load_file(struct config *config, const char *path, bool optional, struct error *err)
{
	AUTO_FREE char *text = NULL;
	size_t size = 0;
	int r = file_read(AT_FDCWD, path, FILE_BYTES_MAX, &text, &size);

	if (r == -ENOENT && optional)
		return 0;
	if (r < 0)
		return error_set(err, r, "Cannot read the configuration file %s: %s", path,
				 r == -EFBIG ? "it is larger than 1 MiB" : strerror(-r));
	if (strlen(text) != size)
		return error_set(err, -EINVAL, "%s holds NUL bytes; save it as UTF-8 text", path);
	return parse(config, path, text, err);
}

/* Paths, no two of which end in the same name. */
struct drop_ins {
	char **paths;
	size_t count;
	size_t capacity;
};

static void drop_ins_deinit(struct drop_ins *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->paths[i]);
	free(list->paths);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(strrchr(*(char *const *)a, '/'), strrchr(*(char *const *)b, '/'));
}

static int add_drop_in(struct drop_ins *list, const char *folder, const char *name)
{
	if (name[0] == '.' || !endswith(name, ".conf"))
		return 0;
	for (size_t i = 0; i < list->count; i++)
		if (streq(strrchr(list->paths[i], '/') + 1, name))
			return 0;
	if (!ARRAY_RESERVE(list->paths, list->capacity, list->count + 1) ||
	    asprintf(&list->paths[list->count], "%s/%s", folder, name) < 0)
		return -ENOMEM;
	list->count++;
	return 0;
}

static int find_drop_ins(struct drop_ins *list, const char *root, const char *file,
			 struct error *err)
{
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%s%s.d", root, file);

	AUTO_CLOSEDIR DIR *directory = opendir(folder);
	int r = directory ? 0 : negative_errno();

	if (r < 0 && r != -ENOENT && r != -ENOTDIR)
		return error_set(err, r, "Cannot list the drop-ins in %s: %s", folder,
				 strerror(-r));
	for (const struct dirent *entry; directory && (entry = readdir(directory));)
		if (add_drop_in(list, folder, entry->d_name) < 0)
			return error_oom(err);
	return 0;
}

int config_load_from(const char *root, const char *file, struct config *ret, struct error *err)
{
	CLEANUP(config_deinit) struct config config = { 0 };
	CLEANUP(drop_ins_deinit) struct drop_ins drop_ins = { 0 };
	char path[PATH_MAX];
	int r = config_init(&config, err);

	snprintf(path, sizeof(path), "%s" MAIN_FILE, root);
	if (r >= 0)
		r = load_file(&config, file ?: path, !file, err);
	if (r >= 0 && file)
		r = find_drop_ins(&drop_ins, "", file, err);
	for (size_t i = 0; r >= 0 && !file && i < ARRAY_SIZE(drop_in_owners); i++)
		r = find_drop_ins(&drop_ins, root, drop_in_owners[i], err);
	if (drop_ins.count > 0)
		qsort(drop_ins.paths, drop_ins.count, sizeof(*drop_ins.paths), compare_names);
	/* A link to /dev/null masks its name by being an empty file. */
	for (size_t i = 0; r >= 0 && i < drop_ins.count; i++)
		r = load_file(&config, drop_ins.paths[i], false, err);
	if (r < 0)
		return r;
	*ret = config;
	config = (struct config){ 0 };
	return 0;
}

int config_load(const char *file, struct config *ret, struct error *err)
{
	return config_load_from("", file, ret, err);
}

static bool has_words(const char *text, const char *words)
{
	for (const char *at = text; *at && (at = strstr(at, words)); at++)
		if ((at == text || isspace((unsigned char)at[-1])) &&
		    strchr(" \t", at[strlen(words)]))
			return true;
	return false;
}

bool config_blame(const struct config *config, const char *key, const char *value,
		  struct error *err)
{
	for (size_t i = config->n_lines; i > 0; i--) {
		const struct config_line *line = &config->lines[i - 1];

		if (strcasecmp(line->key, key) == 0 && has_words(line->value, value)) {
			error_format(err, "%s: %s: %s", line->place, key, err->message);
			return true;
		}
	}
	return false;
}
