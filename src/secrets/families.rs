//! The tokens that are known by their prefix.

use super::{
    kind::Kind::{self, *},
    reader::{Alphabet, alnum, base64, base64url, dotted, hex, token68},
};

/// One shape of token: a prefix, then a body.
pub(super) struct Family {
    pub(super) kind: Kind,
    pub(super) prefixes: &'static [&'static str],
    pub(super) alphabet: Alphabet,
    /// The body's least length. Providers lengthen their tokens, so most have no greatest.
    pub(super) length: usize,
    pub(super) form: Form,
}

/// What else is known about a family's tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// The body runs to the end of its alphabet.
    Open,
    /// The prefix says little, so the body must have just its length and end a word.
    Exact,
    /// This many characters before the prefix belong to the token.
    Infix(usize),
    /// The prefix starts the second of three dotted parts.
    Claims,
    /// The number before the prefix belongs to the token.
    AfterId,
    /// The prefix is a host and stays readable, with one of these paths. The body is the rest of the path.
    Webhook(&'static [&'static str]),
}

#[rustfmt::skip]
pub(super) static FAMILIES: &[Family] = &[
    open(AdobeSecret, &["p8e-"], base64url, 32),
    open(AgeKey, &["AGE-SECRET-KEY-1", "AGE-SECRET-KEY-PQ-1"], alnum, 58),
    open(AikidoToken, &["AIK_CI_", "AIK_SECRET_"], alnum, 20),
    open(AlibabaKey, &["LTAI"], alnum, 17),
    open(AnthropicKey, &["sk-ant-"], base64url, 32),
    open(ApifyToken, &["apify_api_"], alnum, 34),
    open(ArtifactoryToken, &["AKCp"], alnum, 68),
    open(ArtifactoryToken, &["cmVmdGtuOjAx"], alnum, 52),
    open(AsaasKey, &["aact_prod_", "aact_hmlg_"], base64url, 20),
    open(AtlassianToken, &["ATATT3", "ATCTT3"], padded_base64url, 100),
    open(AuthressKey, &["scauth_", "authress_"], token68, 50),
    open(AwsAccessKeyId, &["AKIA", "ASIA"], upper_alnum, 16).with(Form::Exact),
    open(AwsAccessKeyId, &["ABIA", "ACCA"], base32, 16).with(Form::Exact),
    open(AwsAccessKeyId, &["A3T"], upper_alnum, 17).with(Form::Exact),
    open(AwsBedrockKey, &["ABSK"], base64, 109),
    open(AwsBedrockKey, &["bedrock-api-key-"], base64, 28),
    open(AzureKey, &["JQQJ99"], alnum, 26).with(Form::Infix(52)),
    open(AzureClientSecret, &["0Q~", "1Q~", "2Q~", "3Q~", "4Q~", "5Q~", "6Q~", "7Q~", "8Q~", "9Q~"], unreserved, 31)
        .with(Form::Infix(3)),
    open(BraveKey, &["BSA"], base64url, 28).with(Form::Exact),
    open(BrevoKey, &["xkeysib-", "xsmtpsib-"], base64url, 81),
    open(BuildkiteToken, &["bkaa_", "bkaj_", "bkar_", "bkct_", "bkpt_", "bkpat_", "bkps_", "bkua_"], dotted, 40),
    open(CanvaSecret, &["cnvca"], base64url, 51),
    open(CerebrasKey, &["csk-"], alnum, 48),
    open(CircleciToken, &["CCIPAT_", "CCIPRJ_"], base64url, 60),
    open(ClojarsToken, &["CLOJARS_"], alnum, 60),
    open(CloudflareToken, &["cfk_", "cfut_", "cfat_"], alnum, 48),
    open(CloudflareToken, &["v1.0-"], dashed_hex, 171),
    open(CloudsmithKey, &["csa_"], alnum, 36),
    open(CockroachdbKey, &["CCDB1_"], base64url, 63),
    open(ConfigcatKey, &["configcat-sdk-1/"], token68, 45),
    open(ContentfulToken, &["CFPAT-"], base64url, 43),
    open(DatabricksToken, &["dapi"], hex, 32).with(Form::Exact),
    open(DatastaxToken, &["AstraCS:"], with_colons, 20),
    open(DefinedNetworkingToken, &["dnkey-"], base64url, 79),
    open(DenoToken, &["ddp_", "ddo_"], alnum, 36),
    open(DependencyTrackKey, &["odt_"], base64url, 32),
    open(DevcycleKey, &["dvc_server_"], base64url, 16),
    open(DevinKey, &["apk_user_", "apk_"], base64, 80),
    open(DevinKey, &["cog_"], alnum, 52),
    open(DigitaloceanToken, &["dop_v1_", "doo_v1_", "dor_v1_"], hex, 64),
    open(DiscordWebhook, &["discord.com", "discordapp.com"], path, 80).with(Form::Webhook(&["/api/webhooks/"])),
    open(DockerToken, &["dckr_pat_", "dckr_oat_"], base64url, 27),
    open(DockerToken, &["SWMTKN-1-"], base64url, 75),
    open(DockerToken, &["SWMKEY-1-"], base64, 40),
    open(DopplerToken, &["dp.pt.", "dp.ct.", "dp.st.", "dp.sa.", "dp.scim.", "dp.audit."], dotted, 40),
    open(DropboxToken, &["sl.u.", "sl."], base64url, 130),
    open(DuffelToken, &["duffel_test_", "duffel_live_"], base64url, 43),
    open(DynatraceToken, &["dt0c01.", "dt0s01.", "dt0s02.", "dt0s16."], dotted, 73),
    open(EasypostKey, &["EZAK", "EZTK"], alnum, 54),
    open(ElasticKey, &["essu_"], token68, 60),
    open(ElevenlabsKey, &["sk_"], hex, 48),
    open(EndorLabsKey, &["endr+"], base64url, 16),
    open(FacebookToken, &["EAAM", "EAAC", "EAAB", "EAAG"], alnum, 90),
    open(FigmaToken, &["figd_"], base64url, 40),
    open(FlutterwaveKey, &["FLWSECK_TEST-"], base64url, 12),
    open(FlutterwaveKey, &["FLWSECK-"], base64url, 32),
    open(FlyToken, &["fm1r_", "fm1a_", "fm2_"], token68, 100),
    open(FlyToken, &["fo1_"], base64url, 43),
    open(FrameioToken, &["fio-u-"], padded_base64url, 64),
    open(GcNotifyKey, &["gcntfy-"], base64url, 75),
    open(GithubToken, &["ghp_", "gho_", "ghu_", "ghr_"], alnum, 36),
    // An installation token may hold an app's id and a JWT.
    open(GithubToken, &["ghs_"], dotted, 36),
    open(GithubToken, &["github_pat_"], base64url, 82),
    open(GitlabToken, &["glpat-", "gldt-", "glrt-", "glptt-", "glcbt-", "gloas-", "glagent-", "GR1348941"], dotted, 20),
    open(GitlabToken, &["glffct-", "glft-", "glimt-", "glsoat-"], dotted, 20),
    open(GoogleApiKey, &["AIza"], base64url, 35),
    open(GoogleApiKey, &["AQ.Ab8RN6"], base64url, 44),
    open(GoogleOauthToken, &["ya29."], dotted, 30),
    open(GrafanaToken, &["glsa_"], base64url, 41),
    open(GrafanaToken, &["glc_", "eyJrIjoi"], base64, 32),
    open(GroqKey, &["gsk_"], alnum, 48),
    open(HarnessKey, &["pat.", "sat."], dotted, 68),
    open(HerokuKey, &["HRKU-"], base64url, 36),
    open(HubspotToken, &["pat-na1-", "pat-na2-", "pat-eu1-"], dashed_hex, 36),
    open(HuggingfaceToken, &["hf_"], alnum, 34),
    open(HuggingfaceToken, &["api_org_"], alnum, 34),
    open(InfracostKey, &["ico-"], alnum, 32),
    open(Intra42Secret, &["s-s4t2ud-", "s-s4t2af-"], hex, 64),
    open(IonicToken, &["ion_"], alnum, 42),
    open(Jwt, &[".ey"], base64url, 8).with(Form::Claims),
    open(Jwt, &["ZXlKaGJHY2lPaU", "ZXlKMGVYQWlPaU", "ZXlKcmFXUWlPaU"], base64, 40),
    open(LangsmithKey, &["lsv2_pt_", "lsv2_sk_"], base64url, 43),
    open(LichessToken, &["lip_", "lio_"], alnum, 16),
    open(LinearKey, &["lin_api_"], alnum, 32),
    open(MailersendToken, &["mlsn."], alnum, 30),
    open(MailgunKey, &["key-"], hex, 32).with(Form::Exact),
    open(McpGuardToken, &["mcpg_"], alnum, 48),
    open(MercuryToken, &["mercury_production_", "mercury_sandbox_"], base64url, 50),
    open(MergifyKey, &["mergify_application_key_"], base64url, 40),
    open(MidtransKey, &["Mid-server-"], base64url, 16),
    open(MinimaxKey, &["sk-api-"], base64url, 100),
    open(MongodbSecret, &["mdb_sa_sk_"], base64url, 40),
    open(NeonKey, &["napi_"], alnum, 48),
    open(NewRelicKey, &["NRAK-", "NRAA-", "NRII-", "NRIQ-", "NRRA-"], base64url, 27),
    open(NotionToken, &["ntn_"], alnum, 46),
    open(NotionToken, &["secret_"], alnum, 43).with(Form::Exact),
    open(NpmToken, &["npm_"], alnum, 36),
    open(NvidiaKey, &["nvapi-"], base64url, 60),
    open(OauthClientSecret, &["GOCSPX-"], base64url, 28),
    open(OctopusKey, &["API-"], upper_alnum, 26),
    open(OnepasswordToken, &["ops_eyJ"], token68, 64),
    open(OnepasswordToken, &["A3-"], dashed_upper, 36),
    open(OnesignalKey, &["os_v2_app_", "os_v2_org_"], alnum, 100),
    open(OnfidoToken, &["api_live.", "api_live_ca.", "api_live_us.", "api_sandbox."], dotted, 20),
    open(OpenaiKey, &["sk-proj-", "sk-svcacct-", "sk-admin-", "sk-None-"], base64url, 32),
    open(OpenaiKey, &["sk-"], alnum, 32),
    open(OpenrouterKey, &["sk-or-v1-"], hex, 64),
    open(OpenshiftToken, &["sha256~"], base64url, 43),
    open(PaddleKey, &["pdl_live_apikey_", "pdl_sdbx_apikey_"], base64url, 50),
    open(PerplexityKey, &["pplx-"], alnum, 48),
    open(PersonaKey, &["persona_production_", "persona_sandbox_"], base64url, 20),
    open(PineconeKey, &["pcsk_"], base64url, 69),
    open(PinterestToken, &["pina_", "pinr_"], base64url, 20),
    open(PlanetscaleToken, &["pscale_tkn_", "pscale_oauth_", "pscale_pw_"], dotted, 32),
    open(PolarToken, &["polar_at_", "polar_oat_", "polar_pat_"], base64url, 20),
    open(PosthogKey, &["phx_"], base64url, 41),
    open(PostmanKey, &["PMAK-"], base64url, 59),
    open(PrefectKey, &["pnu_", "pnb_"], alnum, 36),
    open(PrivateKey, ENCODED_PEM_HEADERS, base64, 64),
    open(ProofKey, &["prf_"], base64url, 20),
    open(PulumiToken, &["pul-"], hex, 40),
    open(PypiToken, &["pypi-AgEIcHlwaS5vcmc", "pypi-AgENdGVzdC5weXBpLm9yZw"], base64url, 50),
    open(RainforestKey, &["apikey_"], hex, 64),
    open(RampSecret, &["ramp_sec_"], alnum, 48),
    open(ReadmeKey, &["rdme_"], alnum, 70),
    open(RenderKey, &["rnd_"], alnum, 28),
    open(ReplicateToken, &["r8_"], alnum, 37),
    open(RootlyKey, &["rootly_"], hex, 64),
    open(RubygemsKey, &["rubygems_"], hex, 48),
    open(RunpodKey, &["rpa_"], alnum, 30),
    open(SalesforceToken, &["!AQ", "!AR"], dotted, 80).with(Form::Infix(15)),
    open(SamsaraToken, &["samsara_api_"], alnum, 26),
    open(ScalingoToken, &["tk-us-"], base64url, 48),
    open(SendgridKey, &["SG."], dotted, 64),
    open(SentryToken, &["sntryu_"], hex, 64),
    open(SentryToken, &["sntrys_"], token68, 60),
    open(SettlemintToken, &["sm_aat_", "sm_pat_", "sm_sat_"], alnum, 16),
    open(ShippoToken, &["shippo_live_", "shippo_test_"], hex, 40),
    open(ShopifyToken, &["shpat_", "shpca_", "shppa_", "shpss_"], alnum, 32),
    open(SlackToken, &["xoxa-", "xoxb-", "xoxc-", "xoxe-", "xoxo-", "xoxp-", "xoxr-", "xoxs-", "xapp-"], base64url, 20),
    open(SlackToken, &["xoxd-"], token68, 100),
    open(SlackWebhook, &["hooks.slack.com"], path, 24).with(Form::Webhook(&["/services/", "/workflows/", "/triggers/"])),
    open(SonarToken, &["squ_", "sqp_", "sqa_"], hex, 40),
    open(SourcegraphToken, &["sgp_"], base64url, 40),
    open(SquareToken, &["sq0atp-", "sq0csp-"], base64url, 22),
    open(SquareToken, &["EAAAE", "EAAAl"], base64url, 59).with(Form::Exact),
    open(StripeKey, &["sk_live_", "sk_test_", "sk_prod_", "rk_live_", "rk_test_", "rk_prod_"], alnum, 10),
    open(StripeKey, &["whsec_"], base64, 32),
    open(SupabaseKey, &["sbp_"], base64url, 40),
    open(SupabaseKey, &["sb_secret_"], base64url, 31),
    open(TailscaleKey, &["tskey-"], base64url, 24),
    open(TavilyKey, &["tvly-"], base64url, 32),
    open(TeamsWebhook, &["outlook.office.com"], path, 100).with(Form::Webhook(&["/webhook/"])),
    open(TeamsWebhook, &["webhook.office.com"], path, 100).with(Form::Webhook(&["/webhookb2/"])),
    open(TelegramToken, &[":AAE", ":AAF", ":AAG", ":AAH"], base64url, 31).with(Form::AfterId),
    open(TerraformToken, &[".atlasv1."], padded_base64url, 60).with(Form::Infix(14)),
    open(ThunderstoreToken, &["tss_"], alnum, 20),
    open(TogetherKey, &["tgp_v1_"], base64url, 43),
    open(TwilioKey, &["SK"], hex, 32).with(Form::Exact),
    open(TypeformToken, &["tfp_"], base64url, 44),
    open(UnkeyKey, &["unkey_"], alnum, 20),
    open(UpcloudToken, &["ucat_"], alnum, 24),
    open(ValTownToken, &["vtwn_"], base64url, 20),
    open(VaultToken, &["hvs.", "hvb.", "hvr."], base64url, 24),
    open(VercelToken, &["vcp_", "vci_", "vca_", "vcr_", "vck_"], base64url, 20),
    open(WakatimeKey, &["waka_"], base64url, 36),
    open(WandbKey, &["wandb_v1_"], base64url, 77),
    open(XaiKey, &["xai-"], base64url, 70),
    open(YandexKey, &["AQVN"], base64url, 35),
    open(ZuploKey, &["zpka_"], base64url, 41),
];

/// How private keys begin once base64-encoded whole, as in a kubeconfig or a Kubernetes secret.
const ENCODED_PEM_HEADERS: &[&str] = &[
    "LS0tLS1CRUdJTiBQUklWQVRF",
    "LS0tLS1CRUdJTiBSU0EgUFJJVkFU",
    "LS0tLS1CRUdJTiBFQyBQUklWQVRF",
    "LS0tLS1CRUdJTiBEU0EgUFJJVkFU",
    "LS0tLS1CRUdJTiBPUEVOU1NIIFBSSVZB",
    "LS0tLS1CRUdJTiBFTkNSWVBURUQgUFJJVkFU",
    "LS0tLS1CRUdJTiBQR1AgUFJJVkFU",
];

const fn open(kind: Kind, prefixes: &'static [&'static str], alphabet: Alphabet, length: usize) -> Family {
    Family { kind, prefixes, alphabet, length, form: Form::Open }
}

impl Family {
    const fn with(self, form: Form) -> Self {
        Self { form, ..self }
    }
}

fn upper_alnum(c: u8) -> bool {
    c.is_ascii_uppercase() || c.is_ascii_digit()
}

fn dashed_upper(c: u8) -> bool {
    upper_alnum(c) || c == b'-'
}

fn dashed_hex(c: u8) -> bool {
    hex(c) || c == b'-'
}

fn with_colons(c: u8) -> bool {
    alnum(c) || c == b':'
}

fn base32(c: u8) -> bool {
    matches!(c, b'A'..=b'Z' | b'2'..=b'7')
}

fn padded_base64url(c: u8) -> bool {
    base64url(c) || c == b'='
}

fn unreserved(c: u8) -> bool {
    dotted(c) || c == b'~'
}

fn path(c: u8) -> bool {
    base64url(c) || matches!(c, b'/' | b'+' | b'@')
}
