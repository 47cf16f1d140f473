//! The rows of the comparison, printed as they come, and a chart of those that have a peer.

const ROW_HEIGHT: usize = 58;
const BARS_FROM: f64 = 210.0;
const LONGEST_BAR: f64 = 420.0;

#[derive(Default)]
pub struct Table {
    pairs: Vec<Pair>,
    crashes: Vec<String>,
}

/// relume's figure and a peer's. Less is better.
pub struct Pair {
    pub measure: &'static str,
    pub unit: &'static str,
    pub own: f64,
    pub peer: (&'static str, f64),
}

impl Table {
    pub fn begin() -> Self {
        println!("| measure | relume | beside | target | |\n| --- | --- | --- | --- | --- |");
        Self::default()
    }

    pub fn row(&self, measure: &str, own: &str, beside: &str, target: &str, is_met: bool) {
        let verdict = match (target, is_met) {
            ("", _) => "",
            (_, true) => "met",
            (_, false) => "**missed**",
        };
        println!("| {measure} | {own} | {beside} | {target} | {verdict} |");
    }

    /// The target is `1 / divisor` of the peer's figure. `others` follows that figure.
    pub fn pair(&mut self, pair: Pair, divisor: u32, others: &str) {
        let Pair { measure, unit, own, peer: (name, theirs) } = pair;
        let own_text = format!("{} {unit}, 1/{}", rounded(own), rounded(theirs / own));
        let (beside, target) = (
            format!("{name} {} {unit}{others}", rounded(theirs)),
            if divisor == 1 { "less".into() } else { format!("≤ 1/{divisor}") },
        );
        self.row(measure, &own_text, &beside, &target, own * f64::from(divisor) <= theirs);
        self.pairs.push(pair);
    }

    pub fn crash(&mut self, name: &str, goes_on: &str, runs: usize, told: &str) {
        self.crashes.push(format!("| {name} | {goes_on} | {runs} | `{}` |", told.trim().replace('\n', " ")));
    }

    pub fn end(self) {
        println!(
            "\n| killed in mid-command | the turn goes on | runs of the command | the result that the model gets |"
        );
        println!("| --- | --- | --- | --- |\n{}", self.crashes.join("\n"));
    }

    pub fn chart(&self) -> String {
        let height = self.pairs.len() * ROW_HEIGHT + 44;
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='790' height='{height}' font-family='sans-serif' font-size='13' fill='#24292f'>\n\
             <rect width='100%' height='100%' fill='#fff'/>\n\
             <text x='12' y='22' font-weight='bold'>Shorter is better. Each pair has its own scale.</text>\n"
        );
        for (index, Pair { measure, unit, own, peer }) in self.pairs.iter().enumerate() {
            let top = 40 + index * ROW_HEIGHT;
            svg += &format!("<text x='12' y='{}'>{}</text>\n", top + 25, measure.replace('`', ""));
            for ((name, figure), y, colour) in
                [(("relume", *own), top, "#d9730d"), (*peer, top + 22, "#a8b0ba")]
            {
                let width = LONGEST_BAR * figure / own.max(peer.1);
                svg += &format!(
                    "<rect x='{BARS_FROM}' y='{y}' width='{width:.1}' height='18' fill='{colour}'/>\
                     <text x='{:.0}' y='{}'>{name} {} {unit}</text>\n",
                    BARS_FROM + width + 8.0,
                    y + 14,
                    rounded(figure)
                );
            }
        }
        svg + "</svg>\n"
    }
}

/// To about three figures.
pub fn rounded(figure: f64) -> String {
    format!("{figure:.*}", [100.0, 10.0].iter().filter(|limit| figure < **limit).count())
}
