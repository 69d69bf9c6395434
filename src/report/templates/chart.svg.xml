{% import "parts.html" as parts -%}
<svg xmlns="http://www.w3.org/2000/svg" width="{{ width }}" height="{{ height }}" viewBox="0 0 {{ width }} {{ height }}" role="img">
<title>{{ title }}</title>
<desc>Made by qtool</desc>
<style>
{% include "chart.css" %}
svg { font: 12px system-ui, sans-serif; }
svg .title { font-size: 16px; font-weight: 600; }
svg .backdrop { fill: var(--card); }
</style>
<rect class="backdrop" width="100%" height="100%"/>
{{ parts.svg(svg) }}
</svg>
