package connect

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/yamlfile"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/host"
)

const (
	envRepository   = "KUBEPVE_REPOSITORY"
	envPassword     = "KUBEPVE_REPOSITORY_PASSWORD"
	envPasswordFile = "KUBEPVE_REPOSITORY_PASSWORD_FILE"
)

// Repository holds the flags that name a backup repository.
type Repository struct {
	location, passwordFile string
	limit                  rateValue
}

// AddRepositoryFlags adds --repository and --password-file.
func AddRepositoryFlags(cmd *cobra.Command) *Repository {
	r := &Repository{}
	flags := cmd.Flags()
	flags.StringVar(&r.location, "repository", "", "the backups' `LOCATION`: a directory, sftp://[USER@]HOST/PATH or s3://BUCKET[/PREFIX][?endpoint=URL] (default $"+envRepository+")")
	flags.StringVar(&r.passwordFile, "password-file", "", "a `FILE` with the repository's password (default $"+envPasswordFile+", or the password in $"+envPassword+")")
	Mark(flags.Lookup("repository"))
	Mark(flags.Lookup("password-file"))
	return r
}

// AddLimitFlag adds --limit-rate.
func (r *Repository) AddLimitFlag(cmd *cobra.Command) {
	cmd.Flags().Var(&r.limit, "limit-rate", "move at most this many bytes a second, as in 20Mi")
}

// IsSet reports whether a flag or the environment names a repository.
func (r *Repository) IsSet(sh *shell.Shell) bool {
	return cmp.Or(r.location, sh.Getenv(envRepository)) != ""
}

// Options returns what opens the repository. The ssh options are for SFTP.
func (r *Repository) Options(sh *shell.Shell, ssh []host.Option) (backup.Options, error) {
	opts := backup.Options{
		Location: cmp.Or(r.location, sh.Getenv(envRepository)), Password: sh.Getenv(envPassword), SSH: ssh, BytesPerSecond: int64(r.limit),
		S3: backup.S3{
			AccessKey: sh.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: sh.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: sh.Getenv("AWS_SESSION_TOKEN"),
			Endpoint: cmp.Or(sh.Getenv("AWS_ENDPOINT_URL_S3"), sh.Getenv("AWS_ENDPOINT_URL")), Region: cmp.Or(sh.Getenv("AWS_REGION"), sh.Getenv("AWS_DEFAULT_REGION")),
		},
	}
	if opts.Location == "" {
		return opts, errors.New("say where the backups are, with --repository or $" + envRepository)
	}
	if strings.HasPrefix(opts.Location, "~") {
		return opts, errors.New("the repository's path begins with ~, which the shell has not expanded; write $HOME instead")
	}
	if file := cmp.Or(r.passwordFile, sh.Getenv(envPasswordFile)); file != "" && (r.passwordFile != "" || opts.Password == "") {
		text, err := yamlfile.ReadFile(file)
		if err == nil {
			text, err = yamlfile.Text(file, text)
		}
		if opts.Password = string(text); err != nil {
			return opts, fmt.Errorf("the repository's password: %w", err)
		}
	}
	// A file, and a Secret that was made from one, end in a line break that nobody would type.
	if opts.Password = strings.TrimRight(opts.Password, "\r\n"); strings.ContainsAny(opts.Password, "\r\n\x00") {
		return opts, errors.New("the repository's password has to be one line of text")
	}
	return opts, nil
}

// ExplainRepository names what gets past an error of a repository.
func ExplainRepository(err error) error {
	for cause, hint := range map[error]string{
		backup.ErrNoRepository: "To make one there, run: kubectl pve backup init",
		backup.ErrNoPassword:   "Give it in $" + envPassword + ", or in a file with --password-file.",
		backup.ErrNoKeys:       "Give them in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY.",
		backup.ErrOtherCluster: "To work on those, give its ID with --from-cluster.",
	} {
		if errors.Is(err, cause) {
			return fmt.Errorf("%w\n%s", err, hint)
		}
	}
	return err
}

// rateValue is a flag for bytes a second.
type rateValue int64

func (v *rateValue) Set(text string) error {
	amount, err := resource.ParseQuantity(strings.TrimSuffix(strings.TrimSuffix(text, "/s"), "B"))
	if err != nil || amount.Value() < 1<<10 && !amount.IsZero() {
		return errors.New("give at least 1Ki of bytes a second, as in 500Ki or 20Mi, or 0 for no limit")
	}
	*v = rateValue(amount.Value())
	return nil
}

func (v *rateValue) String() string {
	return resource.NewQuantity(int64(*v), resource.BinarySI).String()
}

func (*rateValue) Type() string { return "SIZE" }
